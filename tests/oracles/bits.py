"""Exact comparison of floats of any width."""

import numpy as np
from numpy.testing import assert_array_equal


def widened(values):
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return values.astype(np.float32)


def assert_same_bits(got, wanted):
    """Zeros keep their sign, but a NaN's sign and payload mean nothing."""
    assert got.dtype == wanted.dtype
    nan = np.isnan(widened(wanted))
    assert_array_equal(np.isnan(widened(got)), nan)
    assert_array_equal(got[~nan].view(f"u{got.itemsize}"), wanted[~nan].view(f"u{got.itemsize}"))
