"""The public functions of `validate`, `loocv`, `kfold` and `cv`."""

from resample_cli.api.command import register_command
from resample_cli.options.evaluation import ValidateOptions
from resample_cli.options.validation import CVOptions, KFoldOptions, ValidationOptions
from resample_cli.reporting.report import Report


def _run_workflow(command: str, options: ValidationOptions) -> Report:
    if options.uses_dask:
        from resample_cli.workflows.dask_validation import DaskValidationWorkflow

        return DaskValidationWorkflow(command, options).run()
    from resample_cli.workflows.validation import ValidationWorkflow

    return ValidationWorkflow(command, options).run()


@register_command(ValidateOptions)
def validate(options: ValidateOptions) -> Report:
    """Estimate test error on a held-out validation set.

    It is the wrong method for a small table, where the estimate depends heavily on the split: use `kfold`,
    or `bootstrap` for the optimism correction and .632+. With `test`, it trains on all rows and scores on that table.
    If rows share a subject or follow each other in time, give `group` or `time`, or the error is too low.

    Examples
    --------
    >>> import resample_cli as rs
    >>> result = rs.validate("sample_data/auto.csv", y="mpg", x="horsepower", degree=[1, 2])
    >>> result.to_frame().estimate.round(2).tolist()
    [23.62, 18.76]
    """
    if options.test is not None:
        from resample_cli.workflows.external_validation import ExternalValidationWorkflow

        return ExternalValidationWorkflow("validate", options).run()
    if options.bootstrap:
        from resample_cli.workflows.optimism import OptimismWorkflow

        return OptimismWorkflow(options).run()
    return _run_workflow("validate", options)


@register_command(ValidationOptions)
def loocv(options: ValidationOptions) -> Report:
    """Estimate test error by leaving out each row, or group, in turn.

    It is the wrong method for a time series, where it would train on the future; for AUC, which one row doesn't
    have; and for a slow model of your own, which it fits once per row. Use `kfold` for those.

    Examples
    --------
    >>> import resample_cli as rs
    >>> result = rs.loocv({"x": [5, 6, 4], "y": [50, 60, 20]}, y="y", x="x")
    >>> round(result.to_dict()["results"][0]["estimate"], 6)
    300.0
    """
    return _run_workflow("loocv", options)


@register_command(KFoldOptions)
def kfold(options: KFoldOptions) -> Report:
    """Estimate test error by k-fold cross-validation.

    Plain folds are the wrong method if rows share a subject or follow each other in time: give `group` or `time`.
    The lowest of many errors is optimistically biased; `nested` estimates the error of the selection itself.

    Examples
    --------
    >>> import pandas as pd, resample_cli as rs
    >>> cars = pd.read_csv("sample_data/auto.csv")
    >>> rows = rs.kfold(cars, y="mpg", x="horsepower", degree=range(1, 11)).to_frame()
    >>> rows[rows.pick].degree.item()
    2
    """
    return _run_workflow("kfold", options)


@register_command(CVOptions)
def cv(options: CVOptions) -> Report:
    """Validation set, LOOCV and k-fold side by side, and a choice.

    It shows how far the methods agree. It is the wrong one if you need a single estimate, above all of a slow
    model, since LOOCV fits that once per row: use `kfold`.

    Examples
    --------
    >>> import resample_cli as rs
    >>> rs.cv("sample_data/auto.csv", y="mpg", x="horsepower").to_frame().method.tolist()
    ['validate', 'loocv', 'kfold']
    """
    return _run_workflow("cv", options)
