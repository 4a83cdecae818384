"""Random graphs against ONNX Runtime, for the rules that rewrite a network and free its batch.

Sizes are small and often 1 or equal to the batch, so that axes are easy to mistake for each other.
STEPGRAD_RANDOM_GRAPHS sets their number.
"""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnx_import import import_all, runtime_outputs

COUNT = int(os.environ.get("STEPGRAD_RANDOM_GRAPHS", "300"))


class RandomGraph:
    """Each step adds nodes behind the value `x`, and gives the result's name and shape."""

    def __init__(self, seed, batch):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants = [], []
        self.shape = [batch, *self.random.integers(1, 5, self.random.integers(1, 4)).tolist()]
        self.values = [("x", self.shape)]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        while len(self.values) < 8:
            name, shape = self.values[-1] if self.random.random() < 0.9 else self.pick(self.values)
            made = self.pick([*steps, self.step_transpose, self.step_reshape])(name, list(shape))
            if made and 0 < len(made[1]) < 6 and np.prod(made[1]) < 2000:
                self.values.append(made)

    def model(self):
        y = self.values[-1][0]
        if (
            self.values[-1][1][0] != self.shape[0]
            and np.prod(self.values[-1][1]) % self.shape[0] == 0
        ):
            y = self.node("Reshape", y, [self.shape[0], -1])
        inputs = [helper.make_tensor_value_info("x", 1, self.shape)]
        outputs = [helper.make_tensor_value_info(y, 1, None)]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def axis(self, shape):
        return int(self.random.integers(len(shape)))

    def weights(self, *shape):
        return np.asarray(
            self.random.uniform(0.5, 1, shape) * self.random.choice([-1, 1], shape), "f"
        )

    def node(self, op, *operands, **attributes):
        names = []
        for operand in operands:
            names.append(operand if isinstance(operand, str) else f"c{len(self.constants)}")
            if not isinstance(operand, str):
                self.constants.append(numpy_helper.from_array(np.asarray(operand), names[-1]))
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def step_transpose(self, x, shape):
        order = self.random.permutation(len(shape)).tolist()
        return self.node("Transpose", x, perm=order), [shape[axis] for axis in order]

    def step_reshape(self, x, shape):
        axis = self.axis(shape)
        factor = self.pick([f for f in range(1, shape[axis] + 1) if shape[axis] % f == 0])
        if self.random.random() < 0.5:
            shape[axis : axis + 2] = [int(np.prod(shape[axis : axis + 2]))]
        else:
            shape[axis : axis + 1] = [factor, shape[axis] // factor]
        return self.node("Reshape", x, shape), shape

    def step_activation(self, x, shape):
        op = self.pick(["Relu", "Tanh", "Sigmoid", "HardSigmoid"])
        return self.node(op, x), shape

    def step_with_constant(self, x, shape):
        sizes = [size if self.random.random() < 0.4 else 1 for size in shape[self.axis(shape) :]]
        op, constant = self.pick(["Add", "Sub", "Mul", "Div"]), self.weights(*sizes)
        swaps = op != "Div" and self.random.random() < 0.3
        return self.node(op, *([constant, x] if swaps else [x, constant])), shape

    def step_with_earlier(self, x, shape):
        other, sizes = self.pick(self.values)
        if all(a == b or 1 in (a, b) for a, b in zip(shape[::-1], sizes[::-1], strict=False)):
            joined = list(np.broadcast_shapes(tuple(shape), tuple(sizes)))
            return self.node(self.pick(["Add", "Mul", "Max"]), x, other), joined

    def step_product(self, x, shape):
        other, sizes = self.pick(self.values)
        if len(sizes) > 1 and sizes[-2] == shape[-1] and sizes[:-2] in ([], shape[:-2]):
            return self.node("MatMul", x, other), [*shape[:-1], sizes[-1]]
        return self.node("MatMul", x, self.weights(shape[-1], 3)), [*shape[:-1], 3]

    def step_convolution(self, x, shape):
        if len(shape) in (3, 4):
            axes = len(shape) - 2
            weight = self.weights(2, shape[1], *[2] * axes)
            return self.node("Conv", x, weight, pads=[1] * axes + [0] * axes), [
                shape[0],
                2,
                *shape[2:],
            ]

    def step_norm(self, x, shape):
        if len(shape) > 1:
            vectors = [abs(self.weights(shape[1])) for _ in range(4)]
            return self.node("BatchNormalization", x, *vectors), shape

    def step_softmax(self, x, shape):
        return self.node("Softmax", x, axis=self.axis(shape)), shape

    def step_mean(self, x, shape):
        axes, keeps = sorted({self.axis(shape), self.axis(shape)}), self.pick([0, 1])
        left = [1 if a in axes else size for a, size in enumerate(shape) if keeps or a not in axes]
        return self.node("ReduceMean", x, axes, keepdims=keeps), left

    def step_pad(self, x, shape):
        axis, amounts = self.axis(shape), [0] * 2 * len(shape)
        amounts[axis + self.pick([0, len(shape)])] = 1
        shape[axis] += 1
        return self.node("Pad", x, amounts, mode=self.pick(["constant", "edge"])), shape

    def step_gather(self, x, shape):
        axis = self.axis(shape)
        indices = self.random.integers(-shape[axis], shape[axis], self.pick([(), (2,), (1, 2)]))
        shape[axis : axis + 1] = indices.shape
        return self.node("Gather", x, indices, axis=axis), shape

    def step_concat(self, x, shape):
        axis, other = self.axis(shape), self.pick([x, self.weights(*shape), np.ones(shape, "f")])
        shape[axis] *= 2
        return self.node("Concat", other, x, axis=axis), shape

    def step_tile(self, x, shape):
        repeats = [self.pick([1, 1, 2]) for _ in shape]
        return self.node("Tile", x, repeats), np.multiply(shape, repeats).tolist()


@pytest.mark.parametrize("batch", [1, 2, 3])
def test_random_graphs_are_right_at_every_batch_that_they_take(bin_dir, tmp_path, batch):
    runs, larger = {}, {}
    for seed in range(COUNT):
        graph, path = RandomGraph([seed, batch], batch), tmp_path / f"{seed}.onnx"
        onnx.save(graph.model(), path)
        runs[path] = [[graph.weights(*graph.shape)]]
        larger[path] = [[graph.weights(7, *graph.shape[1:])]]

    def check(calls):
        results = import_all(bin_dir, calls)
        for path, imported in results.items():
            [ours], [theirs] = imported.outputs(), runtime_outputs(path, calls[path][0])
            assert ours.shape == theirs.shape, path
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, err_msg=str(path))
        return results

    freed = [path for path, imported in check(runs).items() if imported.notes["batch"] == "free"]
    assert len(freed) == COUNT if batch == 1 else COUNT / 20 < len(freed) < COUNT
    check({path: larger[path] for path in freed})
