"""Comparing floats so that a few large values cannot excuse the small ones."""

import numpy as np


def assert_close(actual, expected, tolerance=1e-5):
    """Holds each value to its own size, and one that cancels to the median size."""
    expected = np.asarray(expected)
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
    least = np.median(sizes) if sizes.size else 0
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * least)
