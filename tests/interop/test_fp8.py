"""Our fp8 formats against ml_dtypes, on every code and at every boundary between two."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

TYPES = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
CODES = np.arange(256, dtype=np.uint8)
pytestmark = pytest.mark.parametrize("name", TYPES)


def values_of(name):
    return CODES.view(TYPES[name]).astype(np.float32)


def saturating_codes(x, name):
    largest = np.float32(ml_dtypes.finfo(TYPES[name]).max)
    return np.clip(x, -largest, largest).astype(TYPES[name]).view(np.uint8)


def test_every_code_stands_for_the_same_value(quant_driver, name):
    y = quant_driver("dequantize", format=name, codes=CODES, scales=np.float32(1))["y"]
    assert_array_equal(y, values_of(name))


@pytest.mark.parametrize("scale", [1, 0.1, 3e4])
def test_every_value_and_boundary_rounds_to_the_same_code(quant_driver, name, scale):
    values = values_of(name)
    finite = np.unique(values[np.isfinite(values)])
    beyond = 2 * finite[-1] - finite[-2]
    ladder = np.concatenate([[-beyond], finite, [beyond]])
    scale = np.float32(scale)
    points = np.concatenate([ladder, (ladder[:-1] + ladder[1:]) / 2]) * scale
    extremes = np.float32([0.0, -0.0, 1e-30, -1e-30, 1e30, -1e30, np.inf, -np.inf])
    x = np.concatenate(
        [np.nextafter(points, -np.inf), points, np.nextafter(points, np.inf), extremes]
    )
    codes = quant_driver("quantize", format=name, x=x, scales=scale)["codes"]
    assert_array_equal(codes, saturating_codes(x / scale, name))
    assert set(codes) == set(CODES[np.isfinite(values)])


def test_nan_stays_nan(quant_driver, name):
    x = np.float32([np.nan, -np.nan])
    codes = quant_driver("quantize", format=name, x=x, scales=np.float32(1))["codes"]
    assert np.isnan(values_of(name)[codes]).all()
