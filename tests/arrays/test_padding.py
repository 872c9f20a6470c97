"""The modes of `np.pad` that compute their margins."""

import numpy as np
import pytest

from tests.arrays.compare import check, sample


@pytest.mark.parametrize("dtype", ["float64", "int16"])
def test_each_mode_is_numpys(remote, dtype):
    def padded(x):
        widths = ((2, 0), (1, 9), (3, 2))
        return [
            *(np.pad(x, widths, mode) for mode in ("mean", "maximum", "linear_ramp")),
            *(np.pad(x, widths, mode, stat_length=(2, 7)) for mode in ("median", "minimum")),
            *(np.pad(x, widths, mode, reflect_type="odd") for mode in ("reflect", "symmetric")),
            np.pad(x, {1: (3, 4)}, "linear_ramp", end_values=(5, -4)),
            np.pad(x[:0], ((0, 0), (1, 1), (0, 0)), "mean"),
        ]

    check(remote, padded, sample((4, 3, 1), dtype))


def test_bad_arguments_are_named(remote):
    x = remote.put(np.eye(2))
    for words, call in {
        "mode is 'mirror'": lambda: np.pad(x, 1, "mirror"),
        "does not take stat_length": lambda: np.pad(x, 1, "edge", stat_length=1),
        "stat_length is -1": lambda: np.pad(x, 1, "mean", stat_length=-1),
        "empty axis": lambda: np.pad(x[:0], 1, "mean"),
    }.items():
        with pytest.raises(ValueError, match=words):
            call()
