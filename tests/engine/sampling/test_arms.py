"""Contrasts between arms, and the matching of pairs."""

import pickle

import numpy as np
import pytest

from resample_cli.columns import Column
from resample_cli.engine.sampling.arms import choose_baseline, make_contrasts
from resample_cli.errors import DataError


def make_categorical(name, text):
    levels, codes = np.unique(list(text), return_inverse=True)
    return Column(name, codes, tuple(levels.tolist()))


def test_every_other_arm_is_contrasted_with_the_baseline():
    contrasts = make_contrasts(make_categorical("arm", "abcabb"), "b")
    assert [(contrast.arm.level, list(contrast.arm.rows), list(contrast.baseline.rows)) for contrast in contrasts] == [
        ("a", [0, 3], [1, 4, 5]),
        ("c", [2], [1, 4, 5]),
    ]


def test_pairs_are_aligned_and_unpaired_rows_are_counted():
    [contrast] = make_contrasts(make_categorical("arm", "aaabbb"), "a", make_categorical("unit", "pqrsrp"))
    assert (list(contrast.baseline.rows), list(contrast.arm.rows), contrast.unpaired_count) == ([0, 2], [5, 4], 2)


def test_an_error_survives_pickling():
    with pytest.raises(DataError) as raised:
        choose_baseline(make_categorical("arm", "ab"), "c")
    restored = pickle.loads(pickle.dumps(raised.value))
    assert (type(restored), str(restored)) == (raised.type, str(raised.value))


def test_invalid_arms_and_pairs_are_rejected():
    assert choose_baseline(make_categorical("arm", "ba"), None) == "a"
    with pytest.raises(DataError, match="'a' and 'b'"):
        choose_baseline(make_categorical("arm", "ab"), "c")
    with pytest.raises(DataError, match="at least two levels"):
        choose_baseline(make_categorical("arm", "aa"), None)
    with pytest.raises(DataError, match="'p' of 'unit' has 2 rows where 'arm' is 'b'"):
        make_contrasts(make_categorical("arm", "abb"), "a", make_categorical("unit", "ppp"))
