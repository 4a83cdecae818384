"""The ops of docs/formats.md and docs/npz.md in NumPy, for numpy_reference.py.

Each takes a node's attributes and then its operands, with None for an absent one.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Attributes = dict[str, Any]
Op = Callable[..., Any]
F32 = np.float32

# Floats that NumPy lacks: the bits of the mantissa, the least exponent and the greatest value.
FP8 = {"e4m3": (3, -6, 448), "e5m2": (2, -14, 57344)}
DTYPES = {"float8_e4m3fn": FP8["e4m3"], "float8_e5m2": FP8["e5m2"], "bfloat16": (7, -126, math.inf)}


def real(attribute: Any) -> np.float32:
    return F32(attribute["float"] if isinstance(attribute, dict) else attribute)


def along(axis: int, vector: Array, like: Array) -> Array:
    """Shapes a number, or one for each channel, to broadcast along an axis."""
    return vector.reshape([-1] + [1] * (like.ndim - 1 - axis % like.ndim))


def nearest_float(x: Array, bits: int, least: int, greatest: float) -> Any:
    x = np.clip(x, -greatest, greatest)
    spacing = np.ldexp(F32(1), np.maximum(np.frexp(x)[1] - 1, least) - bits)
    return np.rint(x / spacing) * spacing


def cast(a: Attributes, x: Array) -> Any:
    if a["dtype"] in DTYPES:
        return nearest_float(x.astype(F32), *DTYPES[a["dtype"]])
    if "int" in a["dtype"] and x.dtype.kind == "f":
        x = np.clip(x.astype(np.float64), np.iinfo(a["dtype"]).min, np.iinfo(a["dtype"]).max)
    return x.astype(a["dtype"])


# Grids.


def code_range(name: str) -> tuple[int, int, int]:
    """The bits, lowest code and highest code of an integer format."""
    kind, bits = name[:-1], int(name[-1])
    half = 2 ** (bits - 1)
    ranges = {"int": (-half, half - 1), "narrow": (1 - half, half - 1), "uint": (0, 2 * half - 1)}
    return bits, *ranges[kind]


def spread(a: Attributes, like: Array, part: Array | None) -> Any:
    """A grid's scales, zero points or offsets, ready to broadcast."""
    if part is None or part.size == 1:
        return np.array(0 if part is None else part.item(), F32)
    if a["per"] == "channel":
        return along(a["axis"], part.astype(F32), like)
    return part.astype(F32).take(np.arange(like.shape[a["axis"]]) // a["group_size"], a["axis"])


def quantize(a: Attributes, x: Array, *grid: Array | None) -> Any:
    s, z, o = (spread(a, x, part) for part in grid)
    if a["format"] in FP8:
        return nearest_float((x - o) / s, *FP8[a["format"]])
    _, lowest, highest = code_range(a["format"])
    codes = np.clip(np.rint((x - o) / s) + np.rint(z), lowest, highest)
    return codes.astype(np.int8 if lowest < 0 else np.uint8)


def dequantize(a: Attributes, codes: Array, *grid: Array | None) -> Any:
    s, z, o = (spread(a, codes, part) for part in grid)
    return (codes.astype(F32) - np.rint(z)) * s + o


def levels(x: Array, step: Array) -> Any:
    """Code - zero point again, from values on a grid. Doubles add them exactly in any order."""
    return np.rint(x / step).astype(np.float64)


# Products, without their bias.


def tap(a: Attributes, place: tuple[int, ...], counts: tuple[int, ...]) -> tuple[Any, ...]:
    """Picks the pixels that one place of a sliding kernel touches."""
    axes = zip(place, a["dilation"], a["stride"], counts, strict=True)
    return ..., *(slice(k * d, k * d + (count - 1) * s + 1, s) for k, d, s, count in axes)


def conv2d(a: Attributes, x: Array, w: Array) -> Any:
    x = np.pad(x, [(0, 0), (0, 0), *zip(a["pad_before"], a["pad_after"], strict=True)])
    axes = zip(x.shape[2:], w.shape[2:], a["dilation"], a["stride"], strict=True)
    counts = tuple((size - (k - 1) * d - 1) // s + 1 for size, k, d, s in axes)
    groups = w.reshape(a["groups"], -1, *w.shape[1:])
    sums: Any = 0
    for place in np.ndindex(w.shape[2:]):
        pixels = x[tap(a, place, counts)].reshape(len(x), a["groups"], w.shape[1], -1)
        sums += np.ascontiguousarray(groups[(..., *place)]) @ pixels
    return sums.reshape(len(x), -1, *counts)


def conv_transpose2d(a: Attributes, x: Array, w: Array) -> Any:
    axes = zip(
        x.shape[2:], w.shape[2:], a["dilation"], a["stride"], a["output_padding"], strict=True
    )
    sizes = [(size - 1) * s + (k - 1) * d + 1 + more for size, k, d, s, more in axes]
    sums: Any = np.zeros((len(x), w.shape[1] * a["groups"], *sizes), x.dtype)
    groups = w.reshape(a["groups"], -1, *w.shape[1:]).swapaxes(1, 2)
    pixels = x.reshape(len(x), a["groups"], groups.shape[2], -1)
    for place in np.ndindex(w.shape[2:]):
        terms = groups[(..., *place)] @ pixels
        sums[tap(a, place, x.shape[2:])] += terms.reshape(len(x), -1, *x.shape[2:])
    return sums[(..., *(slice(p, size - p) for p, size in zip(a["padding"], sizes, strict=True)))]


# With the axis of the result's channels.
PRODUCTS: dict[str, tuple[Op, int]] = {
    "conv2d": (conv2d, 1),
    "conv_transpose2d": (conv_transpose2d, 1),
    "linear": (lambda _, x, w: x @ w.T, -1),
}


def float_product(op: str, a: Attributes, x: Array, w: Array, bias: Array | None) -> Any:
    product, axis = PRODUCTS[op]
    y = product(a, x, w)
    return y if bias is None else y + along(axis, bias, y)


def integer_product(op: str, a: Attributes, x: Array, *numbers: Array) -> Any:
    input_step, _, weight, _, weight_zero_points, multipliers, shifts = numbers
    product, axis = PRODUCTS[op]
    sums = product(a, levels(x, input_step), weight.astype(np.float64) - weight_zero_points)
    y = sums.astype(np.int32).astype(F32)
    return y * along(axis, multipliers, y) + along(axis, shifts, y)


def fold(a: Attributes, multipliers: Any, shifts: Any, *norm: Any) -> tuple[Array, Array]:
    """The multipliers and shifts with a BatchNorm behind them."""
    weight, bias, mean, variance = norm
    gain = (1 if weight is None else weight) / np.sqrt(variance + real(a["eps"]))
    return multipliers * gain, (shifts - mean) * gain + (0 if bias is None else bias)


def batch_norm(a: Attributes, x: Array, weight: Any, bias: Any, *statistics: Any) -> Any:
    if a["batch_statistics"]:
        others = (0, *range(2, x.ndim))
        statistics = x.mean(others), x.var(others)
    multipliers, shifts = fold(a, 1, 0, weight, bias, *statistics)
    return x * along(1, multipliers, x) + along(1, shifts, x)


# Pooling and reductions.


def windows(a: Attributes, axis: int, size: int) -> list[tuple[slice, int]]:
    """Along the rows or the columns: what each window covers, and the divisor of its mean."""
    if "output" in a:
        count = a["output"][axis]
        ends = [(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
        return [(slice(begin, end), end - begin) for begin, end in ends]
    stride, padding = a["stride"][axis], a["padding"][axis]
    dilation = a.get("dilation", (1, 1))[axis]
    reach = (a["kernel"][axis] - 1) * dilation + 1
    last = min(size + padding - reach + (stride - 1) * a["ceil_mode"], size - 1)
    result = []
    for start in range(-padding, last + 1, stride):
        begin, end = start % dilation if start < 0 else start, min(start + reach, size)
        divisor = min(reach, size + padding - start) if a.get("count_include_pad") else end - begin
        result.append((slice(begin, end, dilation), divisor))
    return result


def pool(a: Attributes, x: Array, combine: Callable[[Array, np.float32], Any]) -> Array:
    rows, columns = windows(a, 0, x.shape[2]), windows(a, 1, x.shape[3])
    pooled = [
        combine(x[..., row, column].reshape(*x.shape[:2], -1), F32(height * width))
        for (row, height), (column, width) in itertools.product(rows, columns)
    ]
    return np.stack(pooled, -1).reshape(*x.shape[:2], len(rows), len(columns))


def max_pool(a: Attributes, x: Array) -> Array:
    return pool(a, x, lambda terms, _: terms.max(-1))


def avg_pool(a: Attributes, x: Array, step: Array | None = None) -> Array:
    if step is not None:
        return pool(a, levels(x, step), lambda t, count: t.sum(-1).astype(F32) / count * step)
    # np.sum adds in pairs, which rounds differently.
    return pool(a, x, lambda terms, count: terms.cumsum(-1)[..., -1] / count)


def in_strands(terms: Array) -> Array:
    """Sums the last axis in the order of docs/formats.md."""
    while True:
        room = -terms.shape[-1] % (1024 if terms.shape[-1] > 1024 else 16)
        terms = np.pad(terms, [(0, 0)] * (terms.ndim - 1) + [(0, room)])
        blocks = terms.reshape(*terms.shape[:-1], -(-terms.shape[-1] // 1024), -1, 16)
        strands = blocks.cumsum(-2)[..., -1, :]
        for half in (8, 4, 2, 1):
            strands = strands[..., :half] + strands[..., half:]
        terms = strands[..., 0]
        if terms.shape[-1] == 1:
            return terms[..., 0]


def reduce(a: Attributes, x: Array, combine: Callable[[Array], Any]) -> Any:
    axes = sorted(axis % x.ndim for axis in a["axes"] or range(x.ndim))
    terms = np.moveaxis(x, axes, range(-len(axes), 0))
    y = combine(terms.reshape(*terms.shape[: x.ndim - len(axes)], -1))
    return np.expand_dims(y, tuple(axes)) if a["keepdim"] else y


def mean(a: Attributes, x: Array, step: Array | None = None) -> Any:
    if step is not None:
        return reduce(a, levels(x, step), lambda t: t.sum(-1).astype(F32) / F32(t.shape[-1]) * step)
    return reduce(a, x, lambda terms: in_strands(terms) / F32(terms.shape[-1]))


def log_softmax(a: Attributes, x: Array) -> Any:
    x = x - x.max(a["axis"], keepdims=True)
    return x - np.log(np.exp(x).sum(a["axis"], keepdims=True))


# Ops that pick or rearrange elements.


def flatten(a: Attributes, x: Array) -> Array:
    first, last = a["first"] % x.ndim, a["last"] % x.ndim
    return x.reshape(*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :])


def pad(a: Attributes, x: Array) -> Array:
    for pair in range(len(a["amounts"]) // 2):
        before, after = a["amounts"][2 * pair : 2 * pair + 2]
        axis, size = -1 - pair, x.shape[-1 - pair]
        places = np.arange(-before, size + after)
        if a["mode"] == "reflect":
            places = size - 1 - np.abs(size - 1 - np.abs(places))
        if a["mode"] == "circular":
            kept = np.arange(max(-before, 0), size + min(after, 0))
            places = np.pad(kept, (max(before, 0), max(after, 0)), "wrap")
        x = x.take(places, axis, mode="clip")
        if a["mode"] == "constant":
            np.moveaxis(x, axis, 0)[(places < 0) | (places >= size)] = real(a["value"])
    return x


def expand(x: Array, shape: list[int]) -> Array:
    old = (1,) * (len(shape) - x.ndim) + x.shape
    return np.broadcast_to(x, [o if new == -1 else new for o, new in zip(old, shape, strict=True)])


def coordinates(kind: str, old_size: int, size: int, given: np.float32) -> Any:
    """Where each new position of a resized axis lies among the old ones."""
    i, before, after = np.arange(size, dtype=F32), F32(old_size), F32(size)
    scale, length = (given, given * before) if given > 0 else (after / before, after)
    centered, precise = (i + 0.5) / scale - 0.5, (np.arange(size) + 0.5) / scale
    ways: dict[str, Any] = {
        "half_pixel": centered,
        "pytorch_half_pixel": centered * (size > 1),
        "half_pixel_symmetric": (before / 2 * (1 - after / length) + precise - 0.5).astype(F32),
        "align_corners": i * (before - 1) / (length - 1) if length > 1 else 0 * i,
        "asymmetric": i / scale,
    }
    return ways[kind].clip(0, old_size - 1)


def resize(a: Attributes, x: Array) -> Array:
    for axis, i in sorted(((axis % x.ndim, i) for i, axis in enumerate(a["axes"])), reverse=True):
        at = coordinates(a["coordinates"], x.shape[axis], a["sizes"][i], real(a[f"scale_{i}"]))
        low, high = (x.take(rounded(at).astype(int), axis) for rounded in (np.floor, np.ceil))
        share = along(axis, at - np.floor(at), x)
        if a["mode"] == "linear":
            x = low * (1 - share) + high * share
        elif a["nearest"] == "round_prefer_ceil":
            x = np.where(share >= 0.5, high, low)
        else:
            bound = {"round_prefer_floor": 0.5, "floor": 1, "ceil": 0}[a["nearest"]]
            x = np.where(share > bound, high, low)
    return x


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


erf = np.vectorize(math.erf, otypes=[F32])

SAME_IN_NUMPY = """exp log sqrt abs sign floor ceil round tanh add subtract multiply divide minimum
maximum matmul equal not_equal less less_equal greater greater_equal where"""

WITHOUT_ATTRIBUTES: dict[str, Op] = {
    **{name: getattr(np, name) for name in SAME_IN_NUMPY.split()},
    "pow": np.power,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "sigmoid": sigmoid,
    "swish": lambda x: x * sigmoid(x),
    "hardsigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "erf": erf,
    "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "softplus": lambda x: np.logaddexp(x, 0),
}

OPS: dict[str, Op] = {
    **{name: partial(lambda f, _, *x: f(*x), f) for name, f in WITHOUT_ATTRIBUTES.items()},
    **{name: partial(float_product, name) for name in PRODUCTS},
    **{f"integer_{name}": partial(integer_product, name) for name in PRODUCTS},
    "quantize": quantize,
    "dequantize": dequantize,
    "fake_quantize": lambda a, x, *grid: dequantize(a, quantize(a, x, *grid), *grid),
    "batch_norm": batch_norm,
    "clamp": lambda a, x: np.clip(x, real(a["low"]), real(a["high"])),
    "softmax": lambda a, x: np.exp(log_softmax(a, x)),
    "log_softmax": log_softmax,
    **dict.fromkeys(["max_pool2d", "adaptive_max_pool2d"], max_pool),
    **dict.fromkeys(["avg_pool2d", "adaptive_avg_pool2d"], avg_pool),
    **dict.fromkeys(["integer_avg_pool2d", "integer_adaptive_avg_pool2d"], avg_pool),
    **dict.fromkeys(["mean", "integer_mean"], mean),
    "sum": lambda a, x: reduce(a, x, in_strands),
    "min": lambda a, x: reduce(a, x, partial(np.min, axis=-1)),
    "max": lambda a, x: reduce(a, x, partial(np.max, axis=-1)),
    "argmax": lambda a, x: reduce(a, x, partial(np.argmax, axis=-1)),
    "stddev": lambda a, x: reduce(a, x, partial(np.std, axis=-1, ddof=a["correction"])),
    "reshape": lambda a, x: x.reshape(a["shape"]),
    "flatten": flatten,
    "squeeze": lambda a, x: x.squeeze(a["axis"]) if x.shape[a["axis"]] == 1 else x,
    "unsqueeze": lambda a, x: np.expand_dims(x, a["axis"]),
    "permute": lambda a, x: x.transpose(a["axes"]),
    "slice": lambda a, x: x.take(
        np.arange(x.shape[a["axis"]])[a["begin"] : a["end"] : a["step"]], a["axis"]
    ),
    "pad": pad,
    "expand": lambda a, x: expand(x, a["shape"]),
    "expand_batch": lambda a, x, like: expand(x, [len(like), *a["shape"]]),
    "gather": lambda a, x, indices: x.take(indices, a["axis"]),
    "resize": resize,
    "concat": lambda a, *parts: np.concatenate(parts, a["axis"]),
    "cast": cast,
}
