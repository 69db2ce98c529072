"""The public function of `score`."""

from resample_cli.api.command import register_command
from resample_cli.options.score import ScoreOptions
from resample_cli.reporting.report import Report


@register_command(ScoreOptions)
def score(options: ScoreOptions) -> Report:
    """Score predictions that you already have, and test whether one column of them is better than another.

    The intervals describe these fixed predictions on new rows like these. They are wrong for rows that the models were
    trained or tuned on: use `kfold` then. If several rows share a document or a patient, give `group`.

    Examples
    --------
    >>> import resample_cli as rs
    >>> answers = {"old": [1] * 70 + [0] * 30, "new": [0] * 2 + [1] * 82 + [0] * 16}
    >>> row = rs.score(answers, predicted="old,new").to_dict()["results"][1]
    >>> round(row["estimate"], 2), round(row["diff"], 2), round(row["p_value"], 4)
    (0.82, 0.12, 0.0042)
    """
    from resample_cli.workflows.score import ScoreWorkflow

    return ScoreWorkflow(options).run()
