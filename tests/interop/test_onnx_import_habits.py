"""What people write in small networks of their own, and what tf2onnx makes of Keras."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from onnx_import import Net, checked, export, import_all, parsed

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("seeded")]


@pytest.mark.parametrize(
    ("outputs", "how"), [(1, "older"), (1, "present"), (1, "older_open"), (3, "older_open")]
)
def test_a_squeezed_output_keeps_its_batch(bin_dir, tmp_path, outputs, how):
    def forward(m, x):
        # The older exporter loses the sizes in the view, and so squeezes with an If.
        x = m.conv(x).view(x.size(0), -1, 6).mean(2, keepdim=True).squeeze(-1)
        return (m.fc(x).squeeze(1) if outputs == 1 else m.fc(x)).squeeze(0)

    model = Net(forward, conv=nn.Conv1d(2, 4, 3), fc=nn.Linear(4, outputs)).eval()
    path = export(model, [(2, 8)], how, tmp_path / "model.onnx")
    x = torch.randn(7, 2, 8)
    [ours] = import_all(bin_dir, {path: [[x.numpy()]]}, "quantize")[path].outputs()
    np.testing.assert_allclose(ours, model(x).detach().numpy(), atol=1e-5, strict=True)


@pytest.mark.parametrize("how", ["older", "older_open", "present_open"])
def test_causal_attention_with_sinusoidal_positions(bin_dir, tmp_path, how):
    def forward(m, x):
        angles = torch.arange(x.size(1))[:, None] * torch.tensor([1, 0.1])
        x = x + torch.cat([angles.sin(), angles.cos()], 1)
        q, k, v = torch.einsum("btd,dshe->sbthe", x, m.weight)
        scores = torch.einsum("bqhe,bkhe->bhqk", q, k)
        scores = scores.masked_fill(torch.ones(5, 5).tril() == 0, -math.inf)
        return torch.einsum("bhqk,bkhe->bqhe", scores.softmax(-1).triu(-2), v)

    model = Net(forward, weight=nn.Parameter(torch.randn(4, 3, 2, 3) / 2)).eval()
    path = export(model, [(5, 4)], how, tmp_path / "model.onnx")
    assert len(checked(bin_dir, path, [(5, 4)], "quantize").words("products")) == 1


@pytest.mark.parametrize("how", ["present", "present_open"])
def test_adaptive_pooling_to_any_size(bin_dir, tmp_path, how):
    model = nn.Sequential(nn.Conv2d(2, 3, 1), nn.AdaptiveAvgPool2d((3, 4))).eval()
    checked(bin_dir, export(model, [(2, 10, 7)], how, tmp_path / "model.onnx"), [(2, 10, 7)])


def test_a_cropped_convolution_and_its_maximum_stay_on_codes(bin_dir, tmp_path):
    def forward(m, x):
        return m.fc(functional.relu(m.conv(x)[:, :, :-2]).amax(2))

    model = Net(forward, conv=nn.Conv1d(2, 4, 3, padding=2), fc=nn.Linear(4, 3)).eval()
    path = export(model, [(2, 8)], "older", tmp_path / "model.onnx")
    imported = checked(bin_dir, path, [(2, 8)], "quantize")
    assert imported.words("ops")[1:3] == ["conv2d", "relu"]
    assert imported.words("in float") == []


def test_a_spelled_out_batch_norm_behind_an_activation_is_one_again(bin_dir, tmp_path):
    text = """net (float[n, 3] x) => (float[n, 3] y) {
        a = Mul (x, gain)
        b = Add (a, shift)
        c = MatMul (b, w1)
        d = Relu (c)
        e = Mul (d, gain)
        f = Add (e, shift)
        y = MatMul (f, w2)
    }"""
    path = parsed(text, tmp_path / "model.onnx", gain=3, shift=3, w1=(3, 3), w2=(3, 3))
    ops = ["multiply", "add", "linear", "relu", "batch_norm", "linear"]
    assert checked(bin_dir, path, [(3,)], "quantize").words("ops") == ops


def test_the_statistics_of_a_spelled_out_layer_norm_stay_in_float(bin_dir, tmp_path):
    text = """net (float[n, 4, 3] x) => (float[n, 4, 2] y) {
        a = MatMul (x, w1)
        center = GlobalAveragePool (a)
        b = Sub (a, center)
        c = Mul (b, b)
        variance = GlobalAveragePool (c)
        deviation = Sqrt (variance)
        inverse = Reciprocal (deviation)
        factor = Mul (inverse, gain)
        d = Mul (b, factor)
        y = MatMul (d, w2)
    }"""
    path = parsed(text, tmp_path / "model.onnx", w1=(3, 8), gain=8, w2=(8, 2))
    in_float = checked(bin_dir, path, [(4, 3)], "quantize").words("in float")
    assert "sqrt" in in_float
    assert in_float.count("adaptive_avg_pool2d") == 2
