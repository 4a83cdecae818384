"""Comparing floats so that a few large values cannot excuse the small ones."""

import numpy as np


def assert_close(actual, expected, tolerance=1e-5):
    """Holds each value to its own size, and one that cancels to the median size."""
    expected = np.asarray(expected)
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
    least = np.median(sizes) if sizes.size else 0
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * least)


def assert_within_a_step(actual, expected, step):
    """For quantized values, of which a few lie next to a tie and may round the other way."""
    steps = np.abs(actual - expected) / step
    assert steps.max() <= 1.001, f"off by {steps.max():.2f} steps"
    share = np.mean(steps > 1e-3)
    assert share <= max(0.03, 2 / expected.size), f"{share:.1%} of the codes differ"
