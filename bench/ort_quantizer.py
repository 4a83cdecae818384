"""Quantizes a network to int8 with ONNX Runtime's quantizer, and writes its best agreement."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
from onnxruntime import quantization

from pretrained import NETWORKS
from pretrained_inputs import Array, splits

CALIBRATION_SAMPLES = 512  # as many as `stepgrad quantize` takes at most


def batches(x: Array) -> Iterator[Array]:
    return (x[first : first + 4] for first in range(0, len(x), 4))


def answers(model: Path, x: Array) -> Array:
    options = onnxruntime.SessionOptions()
    # Without this, its integer kernels saturate on CPUs without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, options)
    name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {name: batch})[0].argmax(-1) for batch in batches(x)])


class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, name: str, x: Array) -> None:
        self._feeds = ({name: batch} for batch in batches(x))

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("model", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    source = onnx.load(args.model).graph.input[0]
    shape = [size.dim_value for size in source.type.tensor_type.shape.dim]
    train, test = splits(args.data, NETWORKS[args.network], shape)
    train = np.random.default_rng(0).permutation(train)[:CALIBRATION_SAMPLES]
    expected = answers(args.model, test)

    prepared, quantized = args.out / "prepared.onnx", args.out / "int8.onnx"
    quantization.quant_pre_process(args.model, prepared, skip_symbolic_shape=True)
    agreements = []
    methods = (quantization.CalibrationMethod.MinMax, quantization.CalibrationMethod.Percentile)
    for method in methods:
        quantization.quantize_static(
            prepared,
            quantized,
            Reader(source.name, train),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            calibrate_method=method,
        )
        agreements.append(100 * float(np.mean(answers(quantized, test) == expected)))
    (args.out / "metrics.json").write_text(json.dumps({"float_agreement": max(agreements)}))


if __name__ == "__main__":
    main()
