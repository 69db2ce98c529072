"""The public function of `permute`."""

from resample_cli.api.command import register_command
from resample_cli.options.permute import PermuteOptions
from resample_cli.reporting.report import Report


@register_command(PermuteOptions)
def permute(options: PermuteOptions) -> Report:
    """Test whether a difference between arms, or a correlation, could be chance.

    Permuting rows is the wrong method if they share a subject or were assigned in blocks: give `group`, `paired` or
    `stratify`, to match the design. It is also wrong for a time series. A large p-value doesn't show that there is no
    effect: `bootstrap` gives the range of effects that the data allow.

    Examples
    --------
    >>> import resample_cli as rs
    >>> trial = {"arm": ["a"] * 6 + ["b"] * 6, "score": [12, 15, 9, 14, 11, 10, 16, 13, 19, 17, 21, 15]}
    >>> row = rs.permute(trial, x="score", diff="arm").to_dict()["results"][0]
    >>> round(row["estimate"], 2), round(row["p_value"], 4), row["exact"]
    (5.0, 0.013, True)
    """
    from resample_cli.workflows.permute import PermuteWorkflow

    return PermuteWorkflow(options).run()
