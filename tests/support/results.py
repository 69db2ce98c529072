"""Read a `Result` of the Python API."""


def get_text(result):
    """Return the terminal output on one line, so that a phrase matches wherever it wraps."""
    return " ".join(repr(result).split())


def get_first_row(result):
    return result.to_dict()["results"][0]


def get_pick(result):
    return next(row for row in result.to_dict()["results"] if row["pick"])
