#!/usr/bin/env python3
"""Runs a model file with NumPy and gives the engine's results bit for bit.

    numpy_reference.py model.safetensors images.npy logits.npy

It follows docs/formats.md, shares no code with the library, and knows the ops of the four
reference models.
"""

import argparse
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Attributes = dict[str, Any]
DTYPES = {"F32": "<f4", "I64": "<i8", "I32": "<i4", "I8": "i1", "U8": "u1"}


@dataclass
class Value:
    """An array, which may be known to equal `integers * multiplier + shift`."""

    array: Array
    integers: Array | None = None
    multiplier: Array | None = None
    shift: Array | None = None  # Only products have one; without it, integers are code - z.


def code_range(name: str) -> tuple[int, int, int]:
    """The bits, lowest code and highest code of an integer format."""
    kind, bits = name[:-1], int(name[-1])
    half = 2 ** (bits - 1)
    ranges = {"int": (-half, half - 1), "narrow": (1 - half, half - 1), "uint": (0, 2 * half - 1)}
    if kind not in ranges:
        raise SystemExit(f"the format {name} is not supported")
    return bits, *ranges[kind]


def unpack(stored: Array, name: str, shape: list[int]) -> Array:
    bits, lowest, highest = code_range(name)
    if bits == 8:
        return stored
    digits = np.unpackbits(stored, count=math.prod(shape) * bits, bitorder="little")
    codes = digits.reshape(-1, bits) @ (1 << np.arange(bits))
    return np.where((lowest < 0) & (codes > highest), codes - 2**bits, codes).reshape(shape)


def read_model(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    """The graph and the tensors, with their codes unpacked."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    metadata = header.pop("__metadata__", {})
    if metadata.get("stepgrad_model") != "1":
        raise SystemExit(f"{path} is no model file of version 1")
    tensors = {}
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        flat = np.frombuffer(data[start + begin : start + end], DTYPES[entry["dtype"]])
        tensors[name] = flat.reshape(entry["shape"])
    for name, entry in json.loads(metadata["stepgrad_codes"]).items():
        tensors[name] = unpack(tensors[name], entry["format"], entry["shape"])
    return json.loads(metadata["stepgrad_graph"]), tensors


def along(axis: int, vector: Array, like: Array) -> Array:
    """Shapes a number, or one for each channel, to broadcast along an axis."""
    return vector.reshape([-1] + [1] * (like.ndim - 1 - axis % like.ndim))


def spread(a: Attributes, like: Array, part: Value | None) -> Array:
    """A grid's scales, zero points or offsets, ready to broadcast."""
    if a["per"] == "group":
        raise SystemExit("groups are not supported")
    return np.zeros((), np.float32) if part is None else along(a.get("axis", 0), part.array, like)


def quantize(a: Attributes, x: Value, *grid: Value | None) -> Value:
    s, z, o = (spread(a, x.array, part) for part in grid)
    _, lowest, highest = code_range(a["format"])
    return Value(np.clip(np.rint((x.array - o) / s) + z, lowest, highest).astype(np.int64))


def dequantize(a: Attributes, codes: Value, *grid: Value | None) -> Value:
    s, z, o = (spread(a, codes.array, part) for part in grid)
    integers = codes.array.astype(np.int64) - z.astype(np.int64)
    values = integers.astype(np.float32) * s + o
    return Value(values) if grid[2] else Value(values, integers, s.ravel())


def scale_and_shift(integers: Array, multiplier: Array, shift: Array) -> Value:
    y = integers.astype(np.float32) * along(1, multiplier, integers) + along(1, shift, integers)
    return Value(y, integers, multiplier, shift)


def product(sums: Callable[[Array, Array], Array], x: Value, w: Value, bias: Value | None) -> Value:
    if x.integers is None or x.multiplier is None or x.shift is not None:
        raise SystemExit("a product's input is not quantized, so its result would not be exact")
    if w.integers is None or w.multiplier is None:
        raise SystemExit("a product's weight is not quantized, so its result would not be exact")
    # Doubles hold these sums exactly in any order, and NumPy multiplies them faster than integers.
    exact = sums(x.integers.astype(np.float64), w.integers.astype(np.float64)).astype(np.int64)
    shift = bias.array if bias else np.zeros(1, np.float32)
    return scale_and_shift(exact, x.multiplier * w.multiplier, shift)


def taps(padded: Array, kernel: list[int], a: Attributes) -> Iterator[Array]:
    """What each place of a sliding window sees, in row-major order."""
    (dy, dx), (sy, sx) = a["dilation"], a["stride"]
    span = ((kernel[0] - 1) * dy + 1, (kernel[1] - 1) * dx + 1)
    windows = np.lib.stride_tricks.sliding_window_view(padded, span, axis=(2, 3))
    for row, column in np.ndindex(*kernel):
        yield windows[:, :, ::sy, ::sx, row * dy, column * dx]


def conv2d(a: Attributes, x: Value, w: Value, bias: Value | None) -> Value:
    def sums(images: Array, weights: Array) -> Array:
        padded = np.pad(
            images, [(0, 0), (0, 0), *zip(a["pad_before"], a["pad_after"], strict=True)]
        )
        columns = np.stack(list(taps(padded, list(weights.shape[2:]), a)), axis=2)
        count, _, _, height, width = columns.shape
        filters = weights.reshape(a["groups"], len(weights) // a["groups"], -1)
        result = filters @ columns.reshape(count, a["groups"], -1, height * width)
        return np.reshape(result, (count, -1, height, width))

    return product(sums, x, w, bias)


def batch_norm(
    a: Attributes, x: Value, weight: Value | None, bias: Value | None, mean: Value, variance: Value
) -> Value:
    gain = (weight.array if weight else 1) / np.sqrt(variance.array + np.float32(a["eps"]))
    sums, multiplier, shift = x.array, np.ones(1, np.float32), np.zeros(1, np.float32)
    if x.integers is not None and x.multiplier is not None and x.shift is not None:
        sums, multiplier, shift = x.integers, x.multiplier, x.shift
    folded = (shift - mean.array) * gain + (bias.array if bias else 0)
    return Value(scale_and_shift(sums, multiplier * gain, folded).array)


def max_pool2d(a: Attributes, x: Value) -> Value:
    if a["ceil_mode"]:
        raise SystemExit("ceil_mode is not supported")
    borders = [(0, 0), (0, 0), *((size, size) for size in a["padding"])]
    padded = np.pad(x.array, borders, constant_values=-np.inf)
    return Value(np.max(list(taps(padded, a["kernel"], a)), axis=0))


def adaptive_avg_pool2d(a: Attributes, x: Value) -> Value:
    if a["output"] != [1, 1]:
        raise SystemExit("only global average pooling is supported")
    pixels = x.array.reshape(*x.array.shape[:2], 1, -1)
    # np.sum adds in pairs, which rounds differently.
    return Value(np.cumsum(pixels, axis=3)[..., -1:] / np.float32(pixels.shape[3]))


def flatten(a: Attributes, x: Value) -> Value:
    old = x.array.shape
    shape = (*old[: a["first"]], -1, *old[a["last"] % len(old) + 1 :])
    if x.integers is None or x.shift is not None:
        return Value(x.array.reshape(shape))
    return Value(x.array.reshape(shape), x.integers.reshape(shape), x.multiplier)


OPS: dict[str, Callable[..., Value]] = {
    "quantize": quantize,
    "dequantize": dequantize,
    "fake_quantize": lambda a, x, *grid: dequantize(a, quantize(a, x, *grid), *grid),
    "conv2d": conv2d,
    "linear": lambda _, *operands: product(lambda x, w: x @ w.T, *operands),
    "batch_norm": batch_norm,
    "max_pool2d": max_pool2d,
    "adaptive_avg_pool2d": adaptive_avg_pool2d,
    "flatten": flatten,
    "relu": lambda _, x: Value(np.maximum(x.array, 0)),
    "add": lambda _, x, y: Value(x.array + y.array),
}


def run(graph: dict[str, Any], tensors: dict[str, Array], images: Array) -> Array:
    values = {name: Value(tensor) for name, tensor in tensors.items()}
    values[graph["inputs"][0]["name"]] = Value(images.astype(np.float32))
    for node in graph["nodes"]:
        if node["op"] not in OPS:
            raise SystemExit(f"the op {node['op']} is not supported")
        inputs = [None if name is None else values[name] for name in node["inputs"]]
        values[node["output"]] = OPS[node["op"]](node.get("attributes", {}), *inputs)
    return values[graph["outputs"][0]].array


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("model", "input", "output"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    graph, tensors = read_model(args.model)
    images = np.load(args.input)
    # Every value of a batch stays in memory, so batches are small.
    batches = [images[first : first + 32] for first in range(0, len(images), 32)]
    np.save(args.output, np.concatenate([run(graph, tensors, batch) for batch in batches]))


if __name__ == "__main__":
    main()
