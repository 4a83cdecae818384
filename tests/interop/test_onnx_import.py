"""Imported networks against ONNX Runtime, and then trained, converted and exported."""

import re
import subprocess
from collections import Counter

import numpy as np
import onnx
import pytest
import timm
import torch
import torchvision
from safetensors import safe_open
from torch import nn
from torch.nn import functional

from onnx_import import EXPORTS, Net, checked, export, import_all, parsed, runtime_outputs
from ort_session import FLOAT_PRODUCTS, kernels
from tolerance import assert_close

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("seeded")]


def settled(model, *shapes):
    """In evaluation mode, with norms that do something and statistics that keep values in range."""
    for layer in model.modules():
        if "Norm" in type(layer).__name__ and getattr(layer, "weight", None) is not None:
            nn.init.uniform_(layer.weight, 0.5, 1.2)
            nn.init.normal_(layer.bias, 0, 0.2)
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(*[torch.randn(8, *shape) for shape in shapes])
    # A deep random network would amplify rounding until no two runtimes agree.
    for name, statistic in model.named_buffers():
        if name.endswith("running_var"):
            statistic *= 1.1
    return model.eval()


CHAIN = {"conv2d", "add", "adaptive_avg_pool2d", "reshape", "linear"}
ARCHITECTURES = {
    "resnet18": CHAIN | {"relu", "max_pool2d"},
    "mobilenet_v2": CHAIN | {"relu6"},
    "mobilenet_v3_small": CHAIN | {"relu", "hardswish", "hardsigmoid", "multiply"},
    "efficientnet_b0": CHAIN | {"swish", "sigmoid", "multiply"},
    "vit_tiny_patch16_224": None,
}


@pytest.mark.parametrize("how", ["older", "present"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_known_architecture_imports_trains_converts_and_exports(bin_dir, tmp_path, name, how):
    shape, ops = (3, 64, 64), ARCHITECTURES[name]
    if ops:
        model = torchvision.models.get_model(name, num_classes=10)
    else:
        model = timm.create_model(name, num_classes=10, img_size=64)
    path = export(settled(model, shape), [shape], how, tmp_path / "model.onnx")
    imported = checked(bin_dir, path, [shape], "quantize")

    products = [n for n, m in model.named_modules() if isinstance(m, nn.Conv2d | nn.Linear)]
    assert sorted(imported.words("products")) == sorted(products)
    assert imported.words("no gradient") == []
    onnx.checker.check_model(f"{path}.quantized", full_check=True)
    [trained], [converted], [engine] = map(imported.outputs, ["trained", "converted", "engine"])
    assert np.corrcoef(trained.ravel(), imported.outputs(1)[0].ravel())[0, 1] > 0.5
    np.testing.assert_array_equal(converted, trained)
    np.testing.assert_array_equal(engine, trained)
    if ops:
        assert set(imported.words("ops")) == ops
        assert imported.words("in float") == []
        found = kernels(f"{path}.quantized")
        assert found["QLinearConv"] + found["QGemm"] == len(products), found
        assert not FLOAT_PRODUCTS & set(found), found
    else:
        # The present exporter renames the class token, and drops a bias of zeros.
        lost = set(model.state_dict()) - set(imported.words("state"))
        assert lost <= ({"cls_token", "head.bias"} if how == "present" else set())


def transformer():
    """PyTorch's attention puts the batch behind the tokens, and merges it with the heads."""

    def forward(m, x):
        tokens = torch.cat([m.token.expand(x.shape[0], -1, -1), x], 1)
        return m.head(m.block(tokens)[:, 0])

    block = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    token = nn.Parameter(torch.randn(1, 1, 8))
    return Net(forward, token=token, block=block, head=nn.Linear(8, 3)), (5, 8)


def windows():
    """Shuffled channels, and shifted windows that join the batch."""

    def forward(m, x):
        n = x.shape[0]
        x = m.first(x).reshape(n, 2, 3, 4, 4).transpose(1, 2).reshape(n, 6, 4, 4).roll(1, 2)
        x = x.reshape(n, 6, 2, 2, 2, 2).permute(0, 2, 4, 1, 3, 5).reshape(-1, 6, 2, 2)
        return m.second(x).flatten(2).softmax(-1).reshape(n, 4, -1).flip(1).amax(2)

    return Net(forward, first=nn.Conv2d(3, 6, 1), second=nn.Conv2d(6, 2, 3, padding=1)), (3, 4, 4)


def segmenter():
    def forward(m, x):
        skip = m.down(x)
        low = functional.max_pool2d(skip, 3, 2, 1)
        near = functional.interpolate(low, scale_factor=2)
        smooth = functional.interpolate(low, size=skip.shape[2:], mode="bilinear")
        small = functional.interpolate(skip, scale_factor=0.7, mode="bilinear", align_corners=True)
        return m.head(torch.cat([skip, m.up(low), near, smooth], 1)), small

    down = nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"), nn.InstanceNorm2d(4), nn.PReLU(4)
    )
    up = nn.Sequential(nn.ConvTranspose2d(4, 4, 3, 2, 1, 1), nn.GroupNorm(2, 4), nn.LeakyReLU())
    head = nn.Sequential(nn.Conv2d(16, 8, 1), nn.PixelShuffle(2), nn.Tanh())
    return Net(forward, down=down, up=up, head=head), (3, 8, 6)


@pytest.mark.parametrize("how", EXPORTS)
@pytest.mark.parametrize("make", [transformer, windows, segmenter])
def test_the_batch_is_freed_wherever_it_went(bin_dir, tmp_path, make, how):
    model, shape = make()
    path = export(settled(model, shape), [shape], how, tmp_path / "model.onnx")
    assert checked(bin_dir, path, [shape]).notes["batch"] == "free"


def backwards(x):
    return x.flip(0)


@pytest.mark.parametrize("mixer", [lambda x: x.softmax(0), lambda x: x - x.mean(0), backwards])
def test_samples_that_mix_are_never_taken_apart(bin_dir, tmp_path, mixer):
    model = Net(lambda m, x: mixer(m.fc(x)), fc=nn.Linear(3, 3)).eval()
    path = export(model, [(3,)], "older_of_3", tmp_path / "fixed.onnx")
    three, six = ([torch.randn(batch, 3).numpy()] for batch in (3, 6))
    imported = import_all(bin_dir, {path: [three]})[path]
    assert_close(imported.outputs()[0], runtime_outputs(path, three)[0])
    assert "fixes the batch size" in import_all(bin_dir, {path: [six]})[path].error

    path = export(model, [(3,)], "older_open", tmp_path / "open.onnx")
    imported = import_all(bin_dir, {path: [six]})[path]
    if mixer is backwards:
        assert "export the model with a fixed batch" in imported.error
    else:
        assert_close(imported.outputs()[0], runtime_outputs(path, six)[0])


@pytest.mark.parametrize("opset", [8, 9, 10, 11, 13, 17, 20])
def test_each_opset_gives_the_same_layers(bin_dir, tmp_path, opset):
    def forward(m, x):
        x = functional.relu6(m.conv(functional.pad(x, (0, 1, 0, 1))))
        x = functional.interpolate(x[:, 1:], size=(8, 8))
        x = x * functional.relu6(x + 3) / 6
        return m.fc(functional.silu(x.mean((2, 3)))).softmax(1)

    model = Net(forward, conv=nn.Conv2d(3, 5, 3, 2), fc=nn.Linear(4, 3)).eval()
    path = export(model, [(3, 8, 8)], "older", tmp_path / "model.onnx", opset_version=opset)
    assert checked(bin_dir, path, [(3, 8, 8)]).notes["ops"].split() == [
        *("conv2d", "relu6", "slice", "resize", "hardswish", "adaptive_avg_pool2d", "swish"),
        *("reshape", "linear", "softmax"),
    ]


@pytest.mark.parametrize("how", ["older", "present"])
def test_a_line_of_convolutions_is_one_chain(bin_dir, tmp_path, how):
    def forward(m, x):
        x = functional.max_pool1d(m.first(x), 2).relu()
        x = (x + m.second(functional.pad(x, (4, 0)))).relu()
        return m.fc(m.norm(x).mean(2))

    first, second = nn.Conv1d(2, 4, 3), nn.Conv1d(4, 4, 3, dilation=2)
    model = Net(forward, first=first, second=second, norm=nn.BatchNorm1d(4), fc=nn.Linear(4, 2))
    path = export(settled(model, (2, 20)), [(2, 20)], how, tmp_path / "model.onnx")
    assert checked(bin_dir, path, [(2, 20)], "quantize").words("ops") == [
        *("reshape", "conv2d", "relu", "max_pool2d", "conv2d", "add", "relu", "batch_norm"),
        *("adaptive_avg_pool2d", "reshape", "linear"),
    ]


def test_a_channels_last_file_has_one_permute(bin_dir, tmp_path):
    text = """net (float[n, 6, 6, 3] x) => (float[n, 2] y)
        <int64[8] pads = {0, 0, 0, 0, 0, 1, 1, 0}, float six = {6}, float zero = {0}> {
        a = Transpose <perm = [0, 3, 1, 2]> (x)
        b = Conv (a, w1)
        c = Transpose <perm = [0, 2, 3, 1]> (b)
        d = Mul (gain, c)
        e = Sub (d, mean)
        f = Max (e, zero)
        g = Min (f, six)
        h = Pad (g, pads)
        i = Transpose <perm = [0, 3, 1, 2]> (h)
        j = Conv <auto_pad = "SAME_LOWER"> (i, w2)
        k = Transpose <perm = [0, 2, 3, 1]> (j)
        l = ReduceMean <axes = [1, 2], keepdims = 0> (k)
        y = Gemm <alpha = 0.5, beta = 2.0> (l, w3, bias)
    }"""
    shapes = {"w1": (4, 3, 3, 3), "gain": 4, "mean": 4, "w2": (5, 4, 2, 2), "w3": (5, 2), "bias": 2}
    imported = checked(bin_dir, parsed(text, tmp_path / "model.onnx", **shapes), [(6, 6, 3)])
    ops = ["permute", "conv2d", "relu6", "conv2d", "adaptive_avg_pool2d", "reshape", "linear"]
    assert imported.words("ops") == ops
    assert imported.words("products") == ["conv1", "conv2", "linear1"]


def random_window(random, op):
    kernel, strides = random.integers(1, 5, 2), random.integers(1, 4, 2)
    attributes = {"kernel_shape": kernel.tolist(), "strides": strides.tolist()}
    if random.random() < 0.3 and (kernel >= strides).all():
        attributes["auto_pad"] = random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]).item()
    else:
        attributes["pads"] = random.integers(0, np.tile(kernel, 2)).tolist()
        if op != "AveragePool":
            attributes["dilations"] = random.integers(1, 3, 2).tolist()
        if op.endswith("Pool"):
            attributes["ceil_mode"] = int(random.integers(2))
    if op == "AveragePool":
        attributes["count_include_pad"] = int(random.integers(2))
    if op == "ConvTranspose":
        attributes["output_padding"] = random.integers(0, strides).tolist()
    return attributes


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "Conv", "ConvTranspose"])
def test_windows_with_any_padding_match(bin_dir, tmp_path, op):
    random, runs = np.random.default_rng(0), {}
    for case in range(150):
        attributes = random_window(random, op)
        shapes = {"w": (2, 2, *attributes["kernel_shape"]), "b": (2,)} if "Conv" in op else {}
        x = torch.randn(1, 2, *random.integers(7, 11, 2)).numpy()
        graph = onnx.helper.make_graph(
            [onnx.helper.make_node(op, ["x", *shapes], ["y"], **attributes)],
            "window",
            [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
            [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
            [onnx.numpy_helper.from_array(torch.randn(s).numpy(), n) for n, s in shapes.items()],
        )
        opsets = [onnx.helper.make_opsetid("", 22)]
        path = tmp_path / f"{case}.onnx"
        onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
        runs[path] = [[x]]
    for path, imported in import_all(bin_dir, runs).items():
        [theirs] = runtime_outputs(path, runs[path][0])
        attributes = str(onnx.load(path).graph.node[0].attribute)
        np.testing.assert_allclose(imported.outputs()[0], theirs, atol=1e-5, err_msg=attributes)


def test_several_inputs_and_an_embedding(bin_dir, tmp_path):
    text = """net (int64[1, 4] ids, float[1, 3] extra) => (float[1, 3] y, float[1, 4, 3] rows) {
        rows = Gather (table, ids)
        pooled = ReduceMean <axes = [1], keepdims = 0> (rows)
        y = Mul (pooled, extra)
    }"""
    path = parsed(text, tmp_path / "model.onnx", table=(9, 3))
    inputs = [torch.randint(9, (7, 4)).numpy(), torch.randn(7, 3).numpy()]
    imported = import_all(bin_dir, {path: [inputs]})[path]
    for ours, theirs in zip(imported.outputs(), runtime_outputs(path, inputs), strict=True):
        assert_close(ours, theirs)
    assert imported.words("state") == ["table"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_weights_of_other_widths_become_float32(bin_dir, tmp_path, dtype):
    model = nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 2)).to(dtype).eval()
    path, x = tmp_path / "model.onnx", torch.randn(7, 4)
    torch.onnx.export(model, (x[:1].to(dtype),), path, dynamo=False)
    imported = import_all(bin_dir, {path: [[x.numpy()]]})[path]
    assert_close(imported.outputs()[0], model.float()(x).detach().numpy())


def own_exports(bin_dir, folder, group):
    """By name, each case of tests/onnx_driver with what its import gives."""
    subprocess.run([bin_dir / "onnx_driver", group], cwd=folder, check=True)
    records = {}
    for path in sorted(folder.glob("*.onnx")):
        with safe_open(path.with_suffix(".safetensors"), "np") as record:
            names = sorted(record.keys())
            inputs, outputs = ([record.get_tensor(n) for n in names if n[0] == c] for c in "xy")
            records[path] = (inputs, outputs, record.metadata()["ops"].split())
    imported = import_all(bin_dir, {path: [record[0]] for path, record in records.items()})
    return {path.stem: (*record[1:], imported[path]) for path, record in records.items()}


# Those that need what docs/import.md rules out, and what their refusal says.
BEYOND_LIMITS = {
    r"cross_entropy": "NegativeLogLikelihoodLoss",
    r"cast_float8": "element type",
    r"gram|stddev$": "changes with the batch size",
}


def test_our_export_of_each_op_comes_back(bin_dir, tmp_path):
    faults = []
    for name, (outputs, ops, imported) in own_exports(bin_dir, tmp_path, "ops").items():
        reasons = [reason for names, reason in BEYOND_LIMITS.items() if re.search(names, name)]
        if any("quantize" in op for op in ops):
            reasons = ["quantized already"]
        if any(reason in imported.error for reason in reasons):
            continue
        try:
            for ours, theirs in zip(imported.outputs(), outputs, strict=True):
                # Casts between floats do nothing.
                assert_close(ours, theirs, 2**-8 if name.endswith("float16") else 1e-5)
        except AssertionError as error:
            faults.append(f"{name}: {' '.join(str(error).split())[:300]}")
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)


@pytest.mark.parametrize("network", ["mlp", "convnet", "resnet20", "mobilenet", "residual"])
def test_our_export_of_a_network_comes_back_with_the_same_ops(bin_dir, tmp_path, network):
    cases = own_exports(bin_dir, tmp_path, network)
    assert "quantized already" in cases[f"{network}_8"][2].error
    outputs, ops, imported = cases[f"{network}_32"]
    assert_close(imported.outputs()[0], outputs[0], 1e-4)
    # The export has folded the BatchNorms.
    expected = [op.replace("flatten", "reshape") for op in ops if op != "batch_norm"]
    assert Counter(imported.words("ops")) == Counter(expected)
