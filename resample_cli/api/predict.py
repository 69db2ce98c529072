"""The public function of `predict`."""

from resample_cli.api.command import register_command
from resample_cli.options.predict import PredictOptions
from resample_cli.reporting.report import Report


@register_command(PredictOptions)
def predict(options: PredictOptions) -> Report:
    """Choose a model by k-fold CV, fit it to all rows, and predict new ones.

    It is the wrong method for rows unlike those that it was trained on: the intervals cover their level on average
    over rows like those, and not at each one. Its coefficients describe; for their uncertainty, use `bootstrap`.

    Examples
    --------
    >>> import resample_cli as rs
    >>> result = rs.predict("sample_data/auto.csv", y="mpg", x="horsepower", degree="1..10", at={"horsepower": 98})
    >>> result.to_frame()[["predicted", "low", "high"]].round().values.tolist()
    [[23.0, 14.0, 32.0]]
    """
    from resample_cli.workflows.predict import PredictWorkflow

    return PredictWorkflow(options).run()
