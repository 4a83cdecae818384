"""ONNX's own test vectors for QuantizeLinear and DequantizeLinear."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

VECTORS = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
FORMATS = {"float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2"}
WITH_OUR_FORMATS = [
    *(
        f"{op}linear{kind}"
        for op in ("quantize", "dequantize")
        for kind in ("", "_axis", "_e4m3fn", "_e5m2", "_int2", "_int4", "_uint2", "_uint4")
    ),
    "quantizelinear_blocked_asymmetric",
    # Its codes are int16, but all lie within int8.
    "quantizelinear_blocked_symmetric",
    "dequantizelinear_blocked",
    "dequantizelinear_e4m3fn_float16",
    "dequantizelinear_e4m3fn_zero_point",
]
WITH_OTHER_FORMATS = [
    f"{op}linear_{kind}"
    for op in ("quantize", "dequantize")
    for kind in ("float4e2m1", "int16", "uint16")
]


def read_tensors(folder, pattern):
    paths = sorted((folder / "test_data_set_0").glob(pattern))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def as_bytes(codes):
    if codes.dtype.name in FORMATS:
        return codes.view(np.uint8)
    assert -128 <= codes.astype(int).min() <= codes.astype(int).max() <= 255
    return codes.astype(int).astype(np.uint8)


def test_no_vector_is_left_out_unnoticed():
    found = [path.name for op in ("", "de") for path in VECTORS.glob(f"test_{op}quantizelinear*")]
    assert sorted(found) == sorted(f"test_{name}" for name in WITH_OUR_FORMATS + WITH_OTHER_FORMATS)


@pytest.mark.parametrize("name", WITH_OUR_FORMATS)
def test_vector(quant_driver, name):
    folder = VECTORS / f"test_{name}"
    (node,) = onnx.load(folder / "model.onnx").graph.node
    attributes = {entry.name: entry.i for entry in node.attribute}
    x, scales, *zero_points = read_tensors(folder, "input_*.pb")
    (expected,) = read_tensors(folder, "output_*.pb")
    quantizes = node.op_type == "QuantizeLinear"
    dtype = (expected if quantizes else x).dtype.name
    grid = {
        "format": "int8" if dtype == "int16" else FORMATS.get(dtype, dtype),
        "scales": scales.astype(np.float32),
        "zero_points": zero_points[0].astype(np.float32) if zero_points else None,
        "axis": attributes.get("axis", 1) if scales.size > 1 else None,
        "group_size": attributes.get("block_size"),
    }
    if quantizes:
        assert_array_equal(quant_driver("quantize", x=x, **grid)["codes"], as_bytes(expected))
    else:
        y = quant_driver("dequantize", codes=as_bytes(x), **grid)["y"]
        assert_array_equal(y, expected.astype(np.float32))
