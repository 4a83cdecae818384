"""Our quanters against PaddlePaddle's, wherever the two are meant to agree (docs/names.md).

Random values all but never fall on a tie, where Paddle rounds otherwise.
"""

import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from paddle.nn.quant import format as paddle_format
from paddle.nn.quant import lsq, quant_layers
from paddle.quantization.observers.abs_max import AbsmaxObserverLayer
from paddle.quantization.observers.groupwise import GroupWiseWeightObserverLayer

from tolerance import assert_close

WIDTHS = [2, 3, 4, 8]


@pytest.fixture
def normal():
    random = np.random.default_rng(0)
    return lambda *shape: random.standard_normal(shape, dtype=np.float32)


def leaf(values):
    return paddle.to_tensor(values, stop_gradient=False)


def highest(bits):
    return 2 ** (bits - 1) - 1


@pytest.mark.parametrize("bits", WIDTHS)
@pytest.mark.parametrize("per_channel", [False, True])
def test_lsq_on_weights(quant_driver, normal, bits, per_channel):
    x, upstream = normal(6, 5, 3, 3), normal(6, 5, 3, 3)
    step = (1 + np.abs(normal(6) if per_channel else normal()) / 4) / np.float32(highest(bits))
    axis = 0 if per_channel else None
    ours = quant_driver(
        "lsq", format=f"int{bits}", weight=True, axis=axis, x=x, upstream=upstream, step=step
    )

    inputs = [leaf(x), leaf(step)]
    g = (x.size / step.size * highest(bits)) ** -0.5
    y = lsq.LsqFunc.apply(*inputs, g, -highest(bits) - 1, highest(bits), per_channel, 0)
    y.backward(paddle.to_tensor(upstream))
    assert_array_equal(ours["y"], y.numpy())
    assert_array_equal(ours["dx"], inputs[0].grad.numpy())
    assert_close(ours["dstep"], inputs[1].grad, 1e-4)
    assert 0 < np.count_nonzero(ours["dx"]) < x.size


@pytest.mark.parametrize("bits", WIDTHS)
@pytest.mark.parametrize("signed", [False, True])
def test_lsq_plus_on_activations(quant_driver, normal, bits, signed):
    x, upstream = normal(4, 3, 7, 7), normal(4, 3, 7, 7)
    step, offset = np.float32(2.7 / 2**bits), np.float32(-0.4)
    name = f"int{bits}" if signed else f"uint{bits}"
    ours = quant_driver("lsq", format=name, x=x, upstream=upstream, step=step, offset=offset)

    inputs = [leaf(x), leaf(step), leaf(offset)]
    low, high = (-highest(bits) - 1, highest(bits)) if signed else (0, 2**bits - 1)
    y = lsq.LsqPlusActFunc.apply(*inputs, (x[0].size * high) ** -0.5, low, high)
    y.backward(paddle.to_tensor(upstream))
    assert_array_equal(ours["y"], y.numpy())
    assert_array_equal(ours["dx"], inputs[0].grad.numpy())
    assert_close(ours["dstep"], inputs[1].grad, 1e-4)
    assert_close(ours["doffset"], inputs[2].grad, 1e-4)


def assert_same_training(ours, layer, batches, upstream):
    for i, batch in enumerate(batches):
        x = leaf(batch)
        y = layer(x)
        y.backward(paddle.to_tensor(upstream))
        assert_close(ours["y"][i], y)
    assert_array_equal(ours["dx"], x.grad.numpy())


@pytest.mark.parametrize("bits", WIDTHS)
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_abs_max(quant_driver, normal, bits, axis):
    x, upstream = normal(3, 6, 5, 2, 2), normal(6, 5, 2, 2)
    weight = None if axis is None else True
    ours = quant_driver(
        "abs_max", format=f"int{bits}", weight=weight, axis=axis, x=x, upstream=upstream
    )
    if axis is None:
        layer = quant_layers.FakeQuantAbsMax(quant_bits=bits)
    else:
        layer = quant_layers.FakeQuantChannelWiseAbsMax(
            channel_num=upstream.shape[axis], quant_bits=bits, quant_axis=axis, quant_on_weight=True
        )
    assert_same_training(ours, layer, x, upstream)


@pytest.mark.parametrize("bits", WIDTHS)
def test_moving_average_abs_max(quant_driver, normal, bits):
    x, upstream = normal(5, 4, 30) * np.float32([1, 3, 0.5, 2, 6])[:, None, None], normal(4, 30)
    ours = quant_driver("moving_average_abs_max", format=f"narrow{bits}", x=x, upstream=upstream)
    layer = quant_layers.FakeQuantMovingAverageAbsMax(quant_bits=bits)
    # Paddle starts the average from a sample of 1, and we from nothing. At exactly 0 it would stop
    # updating its state.
    for start in (layer._state, layer._accum):
        start.set_value(np.full(start.shape, 1e-20, np.float32))
    assert_same_training(ours, layer, x, upstream)
    assert_close(ours["scales"][-1] * highest(bits), layer._scale)


def test_abs_max_observer(quant_driver, normal):
    x = normal(3, 4, 30) * np.float32([1, 3, 0.5])[:, None, None]
    ours = quant_driver("abs_max_observer", format="int8", x=x, upstream=x[0])
    observer = AbsmaxObserverLayer(None)
    for batch in x:
        observer(paddle.to_tensor(batch))
    assert_array_equal(ours["y"], x)
    assert_close(ours["scales"][-1] * 127, observer.scales())


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("size", [64, 128])
def test_group_wise_weights(quant_driver, normal, bits, size):
    weight = normal(5, 256)
    grid = {"format": f"int{bits}", "axis": 1, "group_size": size}
    ours = quant_driver("abs_max", weight=True, x=weight[None], upstream=weight, **grid)
    codes = quant_driver("quantize", x=weight, scales=ours["scales"][0], **grid)["codes"]

    # Paddle's Linear has its inputs on axis 0.
    theirs = paddle.to_tensor(weight.T)
    observer = GroupWiseWeightObserverLayer(None, bits, size)
    observer(theirs)
    form = (observer.scales(), observer.zero_points(), -1, bits, size)
    their_codes = paddle_format.LinearQuanter(*form)(theirs)
    assert_close(ours["scales"][0].T * highest(bits), observer.scales())
    assert_array_equal(codes.view(np.int8).T, their_codes.numpy())
    assert_close(ours["y"][0].T, paddle_format.LinearDequanter(*form)(their_codes))


@pytest.mark.parametrize("name", ["e4m3", "e5m2"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_fp8(quant_driver, normal, name, axis):
    x = normal(6, 50) ** 3
    ours = quant_driver("abs_max", format=name, weight=True, axis=axis, x=x[None], upstream=x)
    largest = paddle.to_tensor(np.abs(x).max(axis=None if axis is None else 1 - axis))
    form = (largest, -1 if axis is None else axis, name)
    codes = paddle_format.fake_fp8_quant(paddle.to_tensor(x), *form)
    assert_allclose(ours["y"][0], paddle_format.fake_fp8_dequant(codes, *form).numpy(), rtol=1e-6)
