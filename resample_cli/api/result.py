"""The return value of the public functions."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

from resample_cli.api.keywords import replace_flags_with_keywords
from resample_cli.errors import UsageError
from resample_cli.reporting.report import ColumnarRows, Report

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from resample_cli.workflows.fitted_predictor import FittedPredictor


class Result:
    """The result of one command. At the prompt and in a notebook it is displayed as the command's table."""

    def __init__(self, report: Report) -> None:
        self._report = report

    @property
    def warnings(self) -> list[str]:
        """The warnings that the command would write to standard error."""
        return list(map(replace_flags_with_keywords, self._report.warnings))

    def to_dict(self) -> dict[str, Any]:
        """Return the command's JSON document."""
        return copy.deepcopy(self._report.to_document())

    def to_frame(self) -> pd.DataFrame:
        """Return the rows of the result. A value that isn't estimable is missing, with the reason in `note`."""
        import pandas as pd

        table = self._report.table
        return pd.DataFrame(table.columns if isinstance(table, ColumnarRows) else copy.deepcopy(table))

    def plot(self) -> Figure:
        """Return the command's matplotlib figure. It needs the extra `plot`."""
        from resample_cli.reporting.serialization import import_plots

        return import_plots().create_figure(self._report)  # type: ignore[no-any-return]

    @property
    def predictions(self) -> pd.DataFrame:
        """Every held-out prediction of a cross-validation that was run with `predictions=True`."""
        return self._get_long_table(
            "predictions", "Only a cross-validation with `predictions=True` keeps its predictions."
        )

    @property
    def replicates(self) -> pd.DataFrame:
        """A bootstrap's replicates, a column for each result."""
        return self._get_long_table("save_replicates", "Only the bootstrap has replicates.")

    @property
    def model(self) -> FittedPredictor:
        """The pick of `predict`, fitted to all rows, with the methods `predict` and `predict_proba`."""
        if self._report.fitted_model is None:
            raise UsageError(
                "Only the result of `predict` has a model, and pickling the result omits it. Pickle `result.model`."
            )
        return self._report.fitted_model  # type: ignore[no-any-return]

    def _get_long_table(self, keyword: str, error_message: str) -> pd.DataFrame:
        from resample_cli.reporting.long_tables import build_dataframe

        if keyword not in self._report.long_tables:
            raise UsageError(error_message)
        return build_dataframe(self._report.long_tables[keyword])

    def __repr__(self) -> str:
        from resample_cli.reporting.terminal import render_text

        return render_text(self._report, replace_flags_with_keywords)

    def _repr_html_(self) -> str:
        from resample_cli.reporting.terminal import render_html

        return render_html(self._report, replace_flags_with_keywords)
