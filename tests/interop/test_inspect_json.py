"""stepgrad inspect --json, against sums worked out from the model's shapes."""

import json
import subprocess

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

WEIGHTS = {"fc1": (784 * 256, 8), "fc2": (256 * 256, 4), "fc3": (256 * 10, 8)}


@pytest.fixture(scope="module")
def train(bin_dir, sample_dir, tmp_path_factory):
    def model(*flags):
        out = tmp_path_factory.mktemp("mlp")
        words = ["--data", sample_dir, "--model", "mlp", "--max-steps", "1", "--out", out, *flags]
        subprocess.run([bin_dir / "mnist_qat", *words], check=True, capture_output=True)
        return out / "model.safetensors"

    return model


@pytest.fixture(scope="module")
def inspect(bin_dir):
    return lambda path: subprocess.check_output([bin_dir / "stepgrad", "inspect", path, "--json"])


def test_it_lists_the_interface_the_kernels_and_their_totals(train, inspect):
    found = json.loads(inspect(train("--weight-bits", "4", "--act-bits", "4")))
    assert list(found) == ["inputs", "outputs", "metadata", "kernels", "totals", "c"]
    assert found["inputs"] == [{"name": "input", "dtype": "float32", "shape": [-1, 1, 28, 28]}]
    assert [output["shape"] for output in found["outputs"]] == [[-1, 10]]
    assert [kernel for kernel in found["kernels"] if kernel["format"]] == [
        {
            "layer": layer,
            "kernel": "integer linear",
            "format": f"uint{bits} x int{bits}",
            "bytes": count * bits // 8,
            "multiply_accumulates": count,
            "in_float": False,
        }
        for layer, (count, bits) in WEIGHTS.items()
    ]
    assert found["totals"].pop("peak_activation_bytes") >= 784
    assert found["totals"] == {
        "weight_bytes": sum(count * bits // 8 for count, bits in WEIGHTS.values()),
        "multiply_accumulates": sum(count for count, _ in WEIGHTS.values()),
        "kernel_count": len(found["kernels"]),
        "float_kernel_count": 0,
        "float_multiply_accumulates": 0,
    }


def test_it_lists_the_steps_of_generated_c_or_why_there_is_none(train, inspect):
    c = json.loads(inspect(train("--weight-bits", "4", "--act-bits", "4")))["c"]
    assert [step["layer"] for step in c["steps"]] == ["", *WEIGHTS, ""]
    assert c["flash_data_bytes"] == sum(step["flash_data_bytes"] for step in c["steps"])
    weights = sum(count * bits // 8 for count, bits in WEIGHTS.values())
    assert weights < c["flash_data_bytes"] < weights + 24 * (256 + 256 + 12) + 1024
    assert all("-bit" in step["form"] for step in c["steps"][1:3])
    assert 256 // 2 < c["arena_bytes"] < 2048
    assert "sums in float" in json.loads(inspect(train("--float")))["c"]["refusal"]


def test_a_float_model_does_all_its_work_in_float(train, inspect):
    totals = json.loads(inspect(train("--float")))["totals"]
    count = sum(count for count, _ in WEIGHTS.values())
    assert (totals["float_multiply_accumulates"], totals["weight_bytes"]) == (count, 4 * count)
    assert totals["float_kernel_count"] >= len(WEIGHTS)


def test_any_name_comes_back_and_none_reaches_the_terminal_raw(train, inspect, tmp_path):
    name = 'a"\\\n\x1b[2J\x7f\x9b\u202e\U0001f431'
    model = train()
    with safe_open(model, "np") as file:
        metadata = file.metadata()
    graph = json.loads(metadata["stepgrad_graph"])
    for node in graph["nodes"]:
        node["layer"] = name
    metadata |= {"stepgrad_graph": json.dumps(graph), f"stepgrad_user.{name}": name}
    save_file(load_file(model), tmp_path / "named", metadata)
    text = inspect(tmp_path / "named")
    assert all(byte == 10 or 32 <= byte < 127 for byte in text)
    found = json.loads(text)
    assert found["metadata"][name] == name
    assert {kernel["layer"] for kernel in found["kernels"]} == {name}
