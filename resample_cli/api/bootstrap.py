"""The public function of `bootstrap`."""

from resample_cli.api.command import register_command
from resample_cli.options.bootstrap import BootstrapOptions
from resample_cli.reporting.report import Report


@register_command(BootstrapOptions)
def bootstrap(options: BootstrapOptions) -> Report:
    """Find a statistic's standard error and confidence interval.

    Resampling rows is the wrong method if they share a subject or follow each other in time: give `group` or
    `block`. It also fails for a function of your own that rests on a few extreme rows, such as the maximum.

    Examples
    --------
    >>> import resample_cli as rs
    >>> def spread(cars):
    ...     return cars["mpg"].std()
    >>> result = rs.bootstrap("sample_data/auto.csv", x="mpg", stat=["mean", spread], replicates=500)
    >>> result.to_frame().estimate.round(2).tolist()
    [23.45, 7.81]
    """
    if options.uses_dask:
        from resample_cli.workflows.dask_bootstrap import DaskBootstrapWorkflow

        return DaskBootstrapWorkflow(options).run()
    from resample_cli.workflows.bootstrap import BootstrapWorkflow

    return BootstrapWorkflow(options).run()
