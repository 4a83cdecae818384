"""Checks exported models with onnx.checker, and runs them in ONNX Runtime against the engine.

tests/onnx_driver/ writes each case as an ONNX file and a record of inputs and expected outputs.
"""

import functools
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from safetensors import safe_open

from ort_session import FLOAT_PRODUCTS, Session, kernels
from tolerance import assert_close, assert_within_a_step


@dataclass
class Case:
    path: Path
    inputs: list
    outputs: list
    step: float  # of quantized outputs; 0 for float ones
    ops: set

    def run(self):
        onnx.checker.check_model(self.path, full_check=True)
        return Session(self.path)(*self.inputs)

    def operands_of_products(self, place):
        """What the DequantizeLinear in front of each Conv's or Gemm's operand reads."""
        graph = onnx.load(self.path).graph
        stored = {tensor.name: tensor for tensor in graph.initializer}
        sources = {n.output[0]: n.input for n in graph.node if n.op_type == "DequantizeLinear"}
        return [
            [numpy_helper.to_array(stored[name]) for name in sources[node.input[place]]]
            for node in graph.node
            if node.op_type in ("Conv", "Gemm")
        ]


def read_case(path):
    with safe_open(path.with_suffix(".safetensors"), "np") as record:
        names = sorted(record.keys())
        inputs, outputs = ([record.get_tensor(n) for n in names if n[0] == c] for c in "xy")
        ops = set(record.metadata()["ops"].split())
        return Case(path, inputs, outputs, float(record.get_tensor("step")), ops)


@pytest.fixture(scope="module")
def cases(bin_dir, tmp_path_factory):
    @functools.cache
    def of(group):
        folder = tmp_path_factory.mktemp(group)
        subprocess.run([bin_dir / "onnx_driver", group], cwd=folder, check=True)
        return {path.stem: read_case(path) for path in sorted(folder.glob("*.onnx"))}

    return of


def assert_matches(case):
    for theirs, ours in zip(case.run(), case.outputs, strict=True):
        assert (theirs.dtype, theirs.shape) == (ours.dtype, ours.shape)
        if ours.dtype != np.float32:
            np.testing.assert_array_equal(theirs, ours)
        elif case.step == 0:
            assert_close(theirs, ours)
        else:
            assert_within_a_step(theirs, ours, case.step)


def assert_all_match(group):
    faults = []
    for name, case in group.items():
        try:
            assert_matches(case)
        except Exception as error:
            faults.append(f"{name}: {' '.join(str(error).split())[:300]}")
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)


def test_every_op_matches(cases, repo_root):
    page = (repo_root / "docs" / "formats.md").read_text()
    table = page.split("| op | inputs | attributes |")[1].split("\n\n")[0]
    rows = [row.split("|")[1] for row in table.strip().splitlines()]
    documented = {op for row in rows for op in re.findall(r"`(\w+)`", row)}
    assert set().union(*(case.ops for case in cases("ops").values())) == documented
    assert_all_match(cases("ops"))


def test_every_format_granularity_and_offset_matches(cases):
    grids = {tuple(name.split("_")[:3]) for name in cases("formats")}
    assert len(grids) == 10 * 3 * 3 + 2 * 3 * 2  # fp8 has no zero points
    assert_all_match(cases("formats"))


def test_quantized_weights_stay_codes(cases):
    types = onnx.TensorProto
    for name, case in cases("formats").items():
        weight = max(onnx.load(case.path).graph.initializer, key=lambda t: np.prod(t.dims))
        if name.endswith("nibbles"):
            assert weight.data_type in (types.INT4, types.UINT4), name
        else:
            assert len(weight.raw_data) == np.prod(weight.dims), name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("clipped", [15]),
        ("ties", [0, 2, 2, -2]),
        ("tie_with_zero_point", [0]),
        ("true_division", [np.float32(15) * np.float32(0.1)] * 37),
        ("infinite", [127, 127, -128]),
        ("e4m3", [448, 448, -448]),
        ("padding", [4, 6, 4, 6, 9, 6, 4, 6, 4]),
        ("full_range", [2 * 255 * 127, 2 * 255 * -128]),
        ("two_grids", [1, 3]),
    ],
)
def test_known_answers(cases, name, expected):
    assert cases("corners")[name].run()[0].ravel().tolist() == expected


def test_padding_is_tested_on_the_integer_kernel(cases):
    assert kernels(cases("corners")["padding"].path)["QLinearConv"] == 1


def test_the_same_grid_is_quantized_once(cases):
    case = cases("corners")["same_grid"]
    assert_matches(case)
    assert [n.op_type for n in onnx.load(case.path).graph.node].count("QuantizeLinear") == 1


@pytest.mark.parametrize("weights", ["int4", "int8"])
def test_extreme_gammas_fold_into_an_integer_convolution(cases, weights):
    case = cases("corners")[f"gammas_{weights}"]
    assert_matches(case)
    assert kernels(case.path)["QLinearConv"] == 1
    [(_, scales, _)] = case.operands_of_products(1)
    # Only -128 has no negative to carry the sign of a gamma.
    assert (scales > 0).all() == (weights == "int4")


def test_a_bias_that_no_integer_comes_near_stays_in_float(cases):
    case = cases("corners")["coarse_bias"]
    assert_matches(case)
    assert kernels(case.path)["QLinearConv"] == 0


def test_the_integer_bias_changes_no_code_at_two_bits(cases):
    case = cases("corners")["few_sums"]
    assert kernels(case.path)["QLinearConv"] == 1
    np.testing.assert_array_equal(case.run()[0], case.outputs[0])


def test_no_weight_can_saturate_a_pair_of_products(cases):
    """A CPU with VNNI would hide the fault, so this looks at the layout."""
    group = [cases("corners")["full_range"], *(cases("convnet")[f"convnet_{b}"] for b in (8, 4, 2))]
    weights = [operands for case in group for operands in case.operands_of_products(1)]
    assert {codes.dtype.name for codes, _, _ in weights} == {"int8", "uint8"}
    for codes, _, zero_points in weights:
        if codes.dtype == np.int8:
            assert np.abs(codes.astype(int)).max() <= 64
        assert (zero_points == (0 if codes.dtype == np.int8 else 128)).all()


def test_names_batch_and_metadata(cases):
    case = cases("ops")["several"]
    model = onnx.load(case.path)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 21)]
    assert {e.key: e.value for e in model.metadata_props} == {"case": "several", "empty": ""}
    assert [value.name for value in model.graph.input] == ["input", "input#2"]
    assert [value.name for value in model.graph.output][:2] == ["output", "output#2"]
    first = Session(case.path)(*(x[:1] for x in case.inputs))[0]
    np.testing.assert_array_equal(first, case.outputs[0][:1])


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ("users_op", 'twice in "odd": an op with a kernel of its own cannot be exported'),
        ("batch_groups", 'in "odd": offsets in groups along the batch cannot be exported'),
        ("moving_grid", 'fake_quantize in "odd": its grid depends on the input'),
    ],
)
def test_what_cannot_be_exported_is_named(bin_dir, tmp_path, group, message):
    command = [bin_dir / "onnx_driver", group]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == []


# Integer convolutions, integer products and float convolutions. The float ones feed a float sum
# (resnet20's stem, shortcuts and second convolutions) or an average (mobilenet's last).
KERNELS = {
    "mlp": (0, 3, 0),
    "convnet": (2, 2, 0),
    "resnet20": (9, 1, 12),
    "mobilenet": (10, 1, 1),
    "residual": (5, 1, 0),
    "placed": (4, 1, 0),
}


@pytest.mark.parametrize("bits", [8, 4, 2])
@pytest.mark.parametrize("network", KERNELS)
def test_networks_run_on_integer_kernels(cases, network, bits):
    found = kernels(cases(network)[f"{network}_{bits}"].path)
    in_float = sum(found[name] for name in FLOAT_PRODUCTS)
    assert (found["QLinearConv"], found["QGemm"], in_float) == KERNELS[network], found
    assert found["BatchNormalization"] == 0
    if network == "residual":
        assert (found["QLinearAdd"], found["Add"]) == (2, 0), found


@pytest.mark.parametrize("variant", ["32", "8", "4", "2", "nibbles"])
@pytest.mark.parametrize("network", KERNELS)
def test_networks_match(cases, network, variant):
    case = cases(network)[f"{network}_{variant}"]
    if variant == "32":
        assert_matches(case)
        return
    [theirs], [ours] = case.run(), case.outputs
    # A code that rounds the other way at a tie changes more codes in every later layer, so the
    # logits are held to a share of how much they vary between images.
    assert len(set(ours.argmax(1))) >= 5, "the network has learned too little to show a fault"
    assert np.sqrt(np.mean((theirs - ours) ** 2) / ours.var(axis=0).mean()) < 0.04
    assert np.mean(theirs.argmax(1) == ours.argmax(1)) >= 0.97


def test_mnist_qat_writes_an_integer_model(bin_dir, sample_dir, tmp_path):
    flags = ["--model", "mlp", "--max-steps", "2", "--threads", "1"]
    command = [bin_dir / "mnist_qat", *flags, "--data", sample_dir, "--out", tmp_path]
    subprocess.run(command, check=True, capture_output=True)
    assert kernels(tmp_path / "model.onnx")["QGemm"] == 3
