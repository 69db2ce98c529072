"""A user-defined statistic. The published job names refer to this file and function."""

import numpy as np


def trimmed(rows):
    """Return the mean of the first column, without its lowest and highest tenth."""
    values = rows.iloc[:, 0].to_numpy()
    trim_count = len(values) // 10
    return np.sort(values)[trim_count : len(values) - trim_count].mean()
