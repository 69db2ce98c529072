"""The public functions of `simulate alpha` and `simulate cv`."""

from resample_cli.api.command import register_command
from resample_cli.options.simulate import SimulateAlphaOptions, SimulateCVOptions
from resample_cli.reporting.report import Report


@register_command(SimulateAlphaOptions)
def simulate_alpha(options: SimulateAlphaOptions) -> Report:
    """Alpha from many data sets, beside the bootstrap of one.

    It shows how the bootstrap works on a normal population. It is the wrong method for your own data: use `bootstrap`.

    Examples
    --------
    >>> import resample_cli as rs
    >>> rs.simulate_alpha(datasets=200).to_dict()["results"][0]["truth"]
    0.6
    """
    from resample_cli.workflows import simulate

    return simulate.run_alpha_study(options)


@register_command(SimulateCVOptions)
def simulate_cv(options: SimulateCVOptions) -> Report:
    """Cross-validation estimates beside the true test error.

    It shows how the methods behave on known curves. It is the wrong method for your own data: use `cv`.

    Examples
    --------
    >>> import resample_cli as rs
    >>> rs.simulate_cv(datasets=5, degree="1..3").to_frame().function.unique().tolist()
    ['nearly linear', 'curved', 'wiggly']
    """
    from resample_cli.workflows import simulate

    return simulate.run_classification_study(options) if options.classes else simulate.run_regression_study(options)
