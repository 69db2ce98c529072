"""A statistic that is computed by the user's function of a DataFrame."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from resample_cli import blas
from resample_cli.columns import Array, Column
from resample_cli.engine.design_matrix.fit_warnings import FitWarning
from resample_cli.engine.sampling.batches import ResampleBatch
from resample_cli.engine.sampling.design import SamplingDesign
from resample_cli.engine.statistics.base import Statistic, Term
from resample_cli.errors import DataError, format_list, quote
from resample_cli.parallel import parallel_map
from resample_cli.usercode import UserCode

LARGE_ROW_COUNT = 20_000  # with fewer, the cost of a replicate is that of its calls, not of its rows
_MAX_PREFETCH_CELLS = 1 << 21  # for one sample; it is limited since several samples are queued


class UserStatistic(Statistic):
    """The number, or mapping of numbers, that `code` returns. A resample on which it raises gives NaN."""

    is_thread_safe = False
    needs_row_indices = True

    def __init__(self, code: UserCode, columns: Sequence[Column], cluster: str | None) -> None:
        import pandas as pd

        self.code, self.cluster, self.name = code, cluster, code.spec.rpartition(":")[2]
        self.frame = pd.DataFrame({column.name: column.decode_values() for column in columns})
        self.arrays = [column.array for _, column in self.frame.items()]
        try:
            with blas.suspend_thread_limit():
                values = self._call(self.frame.copy())
        except (Exception, SystemExit) as error:
            names = format_list(quote(column.name) for column in columns)
            raise DataError(f"{code.spec} failed on the data (columns {names}): {code.describe_error(error)}") from None
        self.terms = [Term(code.spec, name) for name in values]
        self.estimate = self._order_values(values)

    def _call(self, frame: Any) -> dict[str, float]:
        returned: Any = self.code.value(frame)
        pairs = list(returned.items()) if hasattr(returned, "items") else [(self.name, returned)]
        if not pairs or any(np.ndim(value) or isinstance(value, str | None) for _, value in pairs):
            raise TypeError(f"it must return a number or a mapping of numbers, not {type(returned).__name__}")
        values = {str(name): float(value) for name, value in pairs}
        if len(values) < len(pairs):
            raise ValueError("two of the values that it returns have the same name")
        return values

    def _order_values(self, values: dict[str, float]) -> Array:
        ordered = np.array([values.get(term.name, np.nan) for term in self.terms])
        return np.where(np.isfinite(ordered), ordered, np.nan)

    def _evaluate_frame(self, frame: Any) -> Array:
        try:
            return self._order_values(self._call(frame))
        except (Exception, SystemExit) as error:
            wording = (f"On some resamples, {self.code.spec} raised ", "")
            self.warnings = self.warnings or [FitWarning(wording, self.code.describe_error(error))]
            return self._order_values({})

    def _iterate_frames(self, get_rows: Callable[[int], Array], count: int) -> Iterator[tuple[Array, Any]]:
        """Yield each sample's rows and frame. Other threads prepare the next ones while this one calls the function."""
        import pandas as pd

        if len(self.frame) < LARGE_ROW_COUNT:
            for rows in map(get_rows, range(count)):
                yield rows, self.frame.take(rows).reset_index(drop=True)
            return
        prefetch_count = _MAX_PREFETCH_CELLS // len(self.frame)

        # A frame's own take checks the rows and builds their index, which costs several times the copying.
        def prefetch(sample: int) -> tuple[Array, list[Any]]:
            rows = get_rows(sample)
            return rows, [array.take(rows) for array in self.arrays[:prefetch_count]]

        for rows, taken in parallel_map(prefetch, range(count)):
            taken += [array.take(rows) for array in self.arrays[prefetch_count:]]
            yield rows, pd.DataFrame(dict(zip(self.frame, taken, strict=True)), copy=False)

    def compute_on_rows(self, rows: Array) -> Array:
        values: Array = self.compute_on_samples(lambda _: rows, 1)[0]
        return values

    def compute_on_samples(
        self, get_rows: Callable[[int], Array], count: int, is_cluster_start: Array | None = None
    ) -> Array:
        """Return the (count, terms) values. With the (rows,) mask `is_cluster_start`, renumber the clusters.

        Each drawn copy of a cluster then has its own id, since a groupby would otherwise merge the copies.
        """
        values = []
        with blas.suspend_thread_limit():  # outside the loop, since it costs as much as a small function
            for rows, frame in self._iterate_frames(get_rows, count):
                if is_cluster_start is not None:
                    frame[self.cluster] = is_cluster_start[rows].cumsum()
                values.append(self._evaluate_frame(frame))
        return np.array(values)

    def make_evaluator(self, design: SamplingDesign) -> Callable[[ResampleBatch], Array]:
        rng = np.random.default_rng(0)  # orders the rows that the seed has already chosen
        is_cluster_start = (
            None if design.cluster_bounds is None else np.isin(np.arange(design.row_count), design.cluster_bounds)
        )

        def evaluate(batch: ResampleBatch) -> Array:
            generators = rng.spawn(len(batch))
            return self.compute_on_samples(
                lambda index: batch.get_rows_in_draw_order(index, generators[index]), len(batch), is_cluster_start
            )

        return evaluate

    def list_rounded_columns(self) -> list[Array]:
        return [values[np.isfinite(values)] for values in self.frame.select_dtypes(float).to_numpy().T]

    def explain_undefined(self, term: int) -> str:
        return "the function returned NaN or infinity on the data"
