#!/usr/bin/env python3
"""Runs an exported .npz or a model file with NumPy, and gives the engine's results.

    numpy_reference.py model.npz images.npy logits.npy

It follows docs/npz.md and docs/formats.md, and shares no code with the library. An .npz needs only
`read_npz` and `run`; a model file is first brought into the same form.
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy_ops import FP8, OPS, PRODUCTS, Array, code_range, fold, levels, spread

Graph = dict[str, Any]
Node = dict[str, Any]
Arrays = dict[str, Array]


def read_npz(path: Path) -> tuple[Graph, Arrays]:
    with np.load(path) as archive:
        arrays = dict(archive)
    graph = json.loads(bytes(arrays.pop("stepgrad_graph", b"{}")))
    if graph.get("version") != 1:
        raise SystemExit(f"{path} is no exported model of version 1")
    return graph, arrays


def result_of(node: Node, values: Arrays) -> Array:
    if node["op"] not in OPS:
        raise SystemExit(f"the op {node['op']} is not supported")
    operands = [None if name is None else values[name] for name in node["inputs"]]
    with np.errstate(all="ignore"):
        return np.asarray(OPS[node["op"]](node.get("attributes", {}), *operands))


def run(graph: Graph, arrays: Arrays, inputs: list[Array]) -> list[Array]:
    values = dict(arrays)
    for wanted, given in zip(graph["inputs"], inputs, strict=True):
        if list(given.shape[1:]) != wanted["shape"][1:]:
            raise SystemExit(f"an input is {list(given.shape)}, not {wanted['shape']}")
        values[wanted["name"]] = given.astype(wanted["dtype"])
    last_reader = {name: node for node in graph["nodes"] for name in node["inputs"]}
    for node in graph["nodes"]:
        values[node["output"]] = result_of(node, values)
        for name in node["inputs"]:
            if last_reader[name] is node and name not in graph["outputs"]:
                values.pop(name, None)
    return [values[name] for name in graph["outputs"]]


# From here to `main`, all is for model files.

DTYPES = {
    "F32": "<f4",
    "I64": "<i8",
    "I32": "<i4",
    "I16": "<i2",
    "I8": "i1",
    "U8": "u1",
    "BOOL": "?",
}
MOVES = {"reshape", "flatten", "squeeze", "unsqueeze", "permute", "slice", "gather"}
MOVES |= {"expand", "expand_batch"}
AVERAGES = {"integer_mean", "integer_avg_pool2d", "integer_adaptive_avg_pool2d"}


def unpack(stored: Array, name: str, shape: list[int]) -> Array:
    bits, lowest, highest = code_range(name)
    if bits == 8:
        return stored
    digits = np.unpackbits(stored, count=math.prod(shape) * bits, bitorder="little")
    codes = digits.reshape(-1, bits) @ (1 << np.arange(bits))
    return np.where((lowest < 0) & (codes > highest), codes - 2**bits, codes).reshape(shape)


def read_model(path: Path) -> tuple[Graph, Arrays]:
    """The graph and the tensors, with their codes unpacked."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    metadata = header.pop("__metadata__", {})
    if metadata.get("stepgrad_model") != "1":
        raise SystemExit(f"{path} is no model file of version 1")
    tensors = {}
    for name, entry in header.items():
        if entry["dtype"] not in DTYPES:
            raise SystemExit(f"NumPy has no {entry['dtype']}; export the model as .npz")
        begin, end = entry["data_offsets"]
        flat = np.frombuffer(data[start + begin : start + end], DTYPES[entry["dtype"]])
        tensors[name] = flat.reshape(entry["shape"])
    for name, entry in json.loads(metadata["stepgrad_codes"]).items():
        tensors[name] = unpack(tensors[name], entry["format"], entry["shape"])
    return json.loads(metadata["stepgrad_graph"]), tensors


def steps_of(node: Node, arrays: Arrays, steps: Arrays) -> Array | None:
    """If a node's result is (code - z) * step: an activation's step, or each one of a constant."""
    op, a, (x, *others) = node["op"], node.get("attributes", {}), node["inputs"]
    if op in ("dequantize", "fake_quantize"):
        if a["format"] in FP8 or a["per"] == "group" or others[2] or others[0] not in arrays:
            return None
        if x in arrays:
            return np.broadcast_to(spread(a, arrays[x], arrays[others[0]]), arrays[x].shape)
        return arrays[others[0]].reshape(()) if a["per"] == "tensor" else None
    if x not in steps:
        return None
    if x in arrays:
        moves = op in MOVES and node["output"] in arrays
        return result_of(node, arrays | {x: steps[x]}) if moves else None
    picks = op.endswith("max_pool2d") or (op == "resize" and a["mode"] == "nearest")
    return steps[x] if op in MOVES or picks or (op == "pad" and a["value"] == 0) else None


def product_numbers(node: Node, arrays: Arrays, steps: Arrays) -> list[Any] | None:
    """The operands after the first, if the node is an integer product."""
    x, w, bias = node["inputs"]
    if x not in steps or x in arrays or w not in steps or w not in arrays:
        return None
    by_output = steps[w]
    if node["op"] == "conv_transpose2d":
        groups = by_output.reshape(node["attributes"]["groups"], -1, *by_output.shape[1:])
        by_output = np.concatenate(groups.swapaxes(1, 2))
    rows = by_output.reshape(len(by_output), -1)
    if (rows != rows[:, :1]).any() or (bias is not None and bias not in arrays):
        return None
    shifts = np.zeros(len(rows), np.float32) if bias is None else arrays[bias]
    return [steps[x], None, levels(arrays[w], steps[w]), None, 0, steps[x] * rows[:, 0], shifts]


def lowered(graph: Graph, tensors: Arrays) -> tuple[Graph, Arrays]:
    """Finds the integer products and folds BatchNorms into them, as the export does."""
    arrays = dict(tensors)
    # Two samples of zeros show each value's rank, and compute what follows from constants alone.
    trial = tensors | {
        x["name"]: np.zeros([2, *x["shape"][1:]], x["dtype"]) for x in graph["inputs"]
    }
    steps: Arrays = {}
    products: dict[str, tuple[Node, list[Any]]] = {}  # Those with their channels on axis 1.
    nodes = []

    def with_operands(node: Node, op: str, output: str, numbers: list[Any]) -> Node:
        keys = [f"{output}\0{i}" for i in range(len(numbers))]
        arrays.update(zip(keys, numbers, strict=True))
        return node | {"op": op, "inputs": [node["inputs"][0], *keys], "output": output}

    for node in graph["nodes"]:
        op, a, (x, *others), y = node["op"], node.get("attributes"), node["inputs"], node["output"]
        fixed = all(name is None or name in arrays for name in others)
        trial[y] = result_of(node, trial)
        if fixed and x in arrays:
            arrays[y] = trial[y]
        elif op in PRODUCTS and (numbers := product_numbers(node, arrays, steps)):
            if op != "linear" or trial[y].ndim == 2:
                products[y] = node, numbers
            nodes.append(with_operands(node, f"integer_{op}", y, numbers))
        elif op == "batch_norm" and x in products and fixed and not a["batch_statistics"]:
            product, numbers = products[x]
            folded = fold(a, *numbers[-2:], *(arrays.get(name) for name in others))
            nodes.append(
                with_operands(product, f"integer_{product['op']}", y, [*numbers[:-2], *folded])
            )
        elif op in AVERAGES and x in steps:
            nodes.append(with_operands(node, op, y, [steps[x]]))
        else:
            nodes.append(node)
        if (step := steps_of(node, arrays, steps)) is not None:
            steps[y] = step
    read = {name for node in nodes for name in node["inputs"]} | set(graph["outputs"])
    return graph | {"nodes": [node for node in nodes if node["output"] in read]}, arrays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("files", type=Path, nargs="+", help="each input, and then each output")
    args = parser.parse_args()
    is_npz = args.model.suffix == ".npz"
    graph, arrays = read_npz(args.model) if is_npz else lowered(*read_model(args.model))
    count = len(graph["inputs"])
    if len(args.files) != count + len(graph["outputs"]):
        parser.error(f"the model has {count} inputs and {len(graph['outputs'])} outputs")
    inputs = [np.load(path) for path in args.files[:count]]
    samples = len(inputs[0])
    if samples <= 32 or graph.get("mixes_samples"):
        outputs = run(graph, arrays, inputs)
    else:
        batches = [[x[first : first + 32] for x in inputs] for first in range(0, samples, 32)]
        parts = zip(*(run(graph, arrays, batch) for batch in batches), strict=True)
        outputs = [np.concatenate(part) for part in parts]
    for path, output in zip(args.files[count:], outputs, strict=True):
        np.save(path, output)


if __name__ == "__main__":
    main()
