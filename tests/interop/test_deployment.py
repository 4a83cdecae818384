"""The stepgrad command, the C header and the deployment examples, as a user runs them."""

import json
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from idx_files import read_idx, write_idx
from programs import run

STRICT_C = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
IMAGES = 64


@pytest.fixture(scope="module")
def data(sample_dir, tmp_path_factory):
    """A small part of the sample, with its test images as images.npy too."""
    folder = tmp_path_factory.mktemp("data")
    for split, count in (("train", 1024), ("t10k", IMAGES)):
        for name in (f"{split}-images-idx3-ubyte", f"{split}-labels-idx1-ubyte"):
            write_idx(folder / name, read_idx(sample_dir / f"{name}.gz")[:count])
    pixels = read_idx(sample_dir / "t10k-images-idx3-ubyte.gz")[:IMAGES, None]
    np.save(folder / "images.npy", pixels / np.float32(255))
    return folder


@pytest.fixture(scope="module")
def trained(bin_dir, data):
    """Gives the file of a briefly trained model."""

    def train(name="convnet", bits=4):
        out = data / f"{name}-{bits}"
        if not out.exists():
            flags = ["--data", data, "--model", name, "--weight-bits", bits, "--act-bits", bits]
            flags += ["--batch-size", 32, "--max-steps", 30 if name == "convnet" else 4]
            run(bin_dir / "mnist_qat", *flags, "--threads", 1, "--out", out)
        return out / "model.safetensors"

    return train


@pytest.fixture
def engine(stepgrad, data, tmp_path):
    def logits(model, images=data / "images.npy"):
        stepgrad("run", model, "--input", images, "--output", tmp_path / "y.npy", "--threads", 1)
        return np.load(tmp_path / "y.npy")

    return logits


def assert_same_bits(actual, expected):
    assert len(np.unique(expected)) > IMAGES, "such logits would prove nothing"
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))


def edited(model, path, edit):
    """Copies a model with `edit` applied to every metadata value."""
    with safe_open(model, "numpy") as file:
        metadata = {key: edit(key, text) for key, text in file.metadata().items()}
    save_file(load_file(model), path, metadata)
    return path


def write_model(path, inputs, nodes, outputs, tensors):
    graph = {
        "inputs": [{"name": k, "dtype": "float32", "shape": [-1, *v]} for k, v in inputs.items()],
        "nodes": nodes,
        "outputs": outputs,
    }
    metadata = {"stepgrad_model": "1", "stepgrad_codes": "{}", "stepgrad_user.classes": "cat, dog"}
    save_file(tensors, path, {**metadata, "stepgrad_graph": json.dumps(graph)})
    return path


def node(op, inputs, output, layer="", **attributes):
    return {"op": op, "layer": layer, "inputs": inputs, "output": output, "attributes": attributes}


def test_help_and_version(stepgrad):
    for command in ("inspect", "eval", "run", "export", "bench"):
        assert f"stepgrad {command} model.safetensors" in stepgrad("--help").stdout
        assert f"stepgrad {command} model.safetensors" in stepgrad(command, "--help").stdout
    assert re.fullmatch(r"stepgrad \d+\.\d+\.\d+\n", stepgrad("--version").stdout)


def test_inspect_counts_bytes_and_work(stepgrad, trained):
    text = stepgrad("inspect", trained()).stdout
    assert "float32 [-1, 1, 28, 28]" in text
    assert re.search(r"fc1 +uint4 x int4 +200704 +401408 +integer linear", text)
    assert f" {32 * 9 + 64 * 32 * 9 // 2 + 200704 + 1280} bytes" in text
    assert f" {32 * 9 * 784 + 64 * 32 * 9 * 196 + 401408 + 1280} per sample" in text
    assert re.search(r"in float \(\*\) +0 of", text)
    assert re.search(r"peak activations +[1-9]\d+ bytes", text)


def test_eval_gives_the_accuracy_of_training(stepgrad, trained, data):
    accuracy = json.loads(trained().with_name("metrics.json").read_text())["accuracy"]
    assert accuracy > 50
    text = stepgrad("eval", trained(), "--data", data).stdout
    assert text == f"accuracy {accuracy:.2f}% on {IMAGES} images\n"


def test_run_converts_doubles_in_any_layout(engine, trained, data, tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(np.load(data / "images.npy").astype(">f8")))
    assert_same_bits(engine(trained(), tmp_path / "x.npy"), engine(trained()))


def test_a_float_model_of_two_inputs_and_outputs(stepgrad, tmp_path):
    a, b, w = np.arange(18, dtype=np.float32).reshape(3, 2, 3) ** 2
    nodes = [node("subtract", ["a", "b"], "c"), node("linear", ["a", "w", None], "d", "fc")]
    model = write_model(tmp_path / "model", {"a": [3], "b": [3]}, nodes, ["c", "d"], {"w": w})
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    inputs = ["--input", tmp_path / "a.npy", "--input", tmp_path / "b.npy"]
    stepgrad("run", *inputs, "--output", tmp_path / "c", "--output", tmp_path / "d", model)
    np.testing.assert_array_equal(np.load(tmp_path / "c"), a - b)
    np.testing.assert_array_equal(np.load(tmp_path / "d"), a @ w.T)
    assert "2 --output, not 1" in stepgrad("run", model, *inputs, "--output", "c", status=2).stderr

    text = stepgrad("inspect", model).stdout
    assert "classes: cat, dog" in text
    assert "float linear *" in text
    assert "2 of 2 kernels, 6 multiply-accumulates" in text


def test_bench_reports_for_people_and_for_programs(stepgrad, trained):
    flags = ["--batch-size", 3, "--threads", 1, "--seconds", 0.01]
    assert "at batch size 3 on 1 thread" in stepgrad("bench", trained(), *flags).stdout
    result = json.loads(stepgrad("bench", trained(), *flags, "--json").stdout)
    assert 0 < result["p10_ms"] <= result["median_ms"] <= result["p90_ms"]
    assert (result["batch_size"], result["threads"]) == (3, 1)


def test_export_writes_onnx_with_or_without_int4(stepgrad, trained, tmp_path):
    for flags in ([], ["--int4"]):
        stepgrad("export", trained(), "--output", tmp_path / "m.onnx", *flags)
        types = {tensor.data_type for tensor in onnx.load(tmp_path / "m.onnx").graph.initializer}
        assert (onnx.TensorProto.INT4 in types) == bool(flags)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "subcommand"),
        ("train", "train"),
        ("inspect", "model"),
        ("eval m", "--data"),
        ("export m --output m.txt", ".onnx or .h"),
        ("export m --output m.h --int4", "--int4"),
        ("export m --output m.onnx --prefix p", "--prefix"),
        ("bench m --batch-size 0", "--batch-size"),
    ],
)
def test_wrong_usage(stepgrad, line, cause):
    assert cause in stepgrad(*line.split(), status=2).stderr


def test_failures_name_their_cause(stepgrad, trained, tmp_path):
    model, bad = trained(), tmp_path / "bad"
    assert str(bad) in stepgrad("inspect", bad, status=1).stderr
    bad.write_bytes(model.read_bytes()[:-1])
    assert str(bad) in stepgrad("inspect", bad, status=1).stderr
    edited(model, bad, lambda key, text: "2" if key == "stepgrad_model" else text)
    assert "version 2" in stepgrad("inspect", bad, status=1).stderr
    edited(model, bad, lambda _, text: text.replace('"relu"', '"mystery"'))
    assert "mystery" in stepgrad("inspect", bad, status=1).stderr
    header = ["--output", tmp_path / "m.h", "--prefix", "my model"]
    assert "no C identifier" in stepgrad("export", model, *header, status=1).stderr

    files = ["--input", tmp_path / "x.npy", "--output", tmp_path / "y.npy"]
    np.save(tmp_path / "x.npy", np.zeros((2, 784), np.float32))
    refusal = stepgrad("run", model, *files, status=1).stderr
    assert re.search(r"\[2, 784\].*\[-1, 1, 28, 28\]", refusal)
    np.save(tmp_path / "x.npy", np.zeros((2, 1, 28, 28), np.uint8))
    assert "uint8" in stepgrad("run", model, *files, status=1).stderr
    assert not (tmp_path / "y.npy").exists()


@pytest.mark.parametrize(
    ("name", "bits"),
    [*(("convnet", bits) for bits in (8, 4, 3, 2)), ("mlp", 2), ("resnet20", 4), ("mobilenet", 8)],
)
def test_numpy_reproduces_the_engine(name, bits, trained, engine, repo_root, data, tmp_path):
    model, program = trained(name, bits), repo_root / "examples" / "numpy_reference.py"
    run(sys.executable, program, model, data / "images.npy", tmp_path / "numpy.npy")
    assert_same_bits(np.load(tmp_path / "numpy.npy"), engine(model))


@pytest.mark.parametrize("bits", [8, 4, 3, 2])
def test_c_reproduces_the_engine(bits, stepgrad, trained, engine, repo_root, data, tmp_path):
    model, sources = trained(bits=bits), repo_root / "examples" / "c_header"
    stepgrad("export", model, "--output", tmp_path / "model.h")
    part, program = tmp_path / "convnet.o", tmp_path / "convnet"
    freestanding = ["-O2", "-ffreestanding", "-fno-stack-protector", "-I", tmp_path]
    run(*STRICT_C, *freestanding, "-c", sources / "convnet.c", "-o", part)
    assert run("nm", "--undefined-only", part).stdout == ""
    run(*STRICT_C, sources / "main.c", part, "-o", program)
    text = run(program, stdin=(data / "t10k-images-idx3-ubyte").read_bytes()[16:]).stdout
    assert_same_bits(np.loadtxt(text.splitlines(), np.float32), engine(model))


def test_c_refuses_another_network(stepgrad, bin_dir, repo_root, data, tmp_path):
    flags = ["--data", data, "--max-steps", 1, "--activation", "swish", "--out", tmp_path]
    run(bin_dir / "mnist_qat", *flags)
    stepgrad("export", tmp_path / "model.safetensors", "--output", tmp_path / "model.h")
    source = repo_root / "examples" / "c_header" / "convnet.c"
    words = [*STRICT_C, "-fsyntax-only", "-I", tmp_path, source]
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode != 0
    assert "another network" in result.stderr


def test_header_survives_odd_names_and_values(stepgrad, tmp_path):
    values = np.array([0.1, -0.0, 1e-45, -np.inf], np.float32)
    names = ["a.b", "a_b", "a.b_values", "grid", 'é */ "\\\n#error ??/']
    tensors = {name: values * (i + 1) for i, name in enumerate(names)}
    nodes = [node("add", [f"x{i}", name], f"x{i + 1}", name) for i, name in enumerate(names)]
    model = write_model(tmp_path / "model", {"x0": [4]}, nodes, ["x5"], tensors)
    stepgrad("export", model, "--output", tmp_path / "odd.h", "--prefix", "odd")
    (tmp_path / "main.c").write_text("""#include <stdio.h>
        #include "odd.h"
        int main(void) {
          return fwrite(odd_a_b.values, 4, 4, stdout) + fwrite(odd_a_b_2.values, 4, 4, stdout) != 8;
        }
    """)
    run(*STRICT_C, tmp_path / "main.c", "-o", tmp_path / "main")
    written = subprocess.check_output(tmp_path / "main")
    assert written == tensors["a.b"].tobytes() + tensors["a_b"].tobytes()


def test_header_keeps_a_product_that_more_than_its_batch_norm_reads(stepgrad, tmp_path):
    numbers = {"s": 0.5, "w": [[1.0]], "gamma": [6.0], "mean": [1.0], "variance": [4.0]}
    grid = {"format": "int4", "per": "tensor"}
    statistics = ["gamma", None, "mean", "variance"]
    nodes = [
        node("fake_quantize", ["x", "s", None, None], "qx", "quanter", **grid),
        node("fake_quantize", ["w", "s", None, None], "qw", **grid),
        node("linear", ["qx", "qw", None], "y", "fc"),
        node("batch_norm", ["y", *statistics], "z", "norm", eps=0.0, batch_statistics=0),
    ]
    tensors = {name: np.array(value, np.float32) for name, value in numbers.items()}
    model = write_model(tmp_path / "model", {"x": [1]}, nodes, ["y", "z"], tensors)
    stepgrad("export", model, "--output", tmp_path / "m.h")
    found = re.findall(r"float model_(\w+)\[1\] = \{\s+(\S+)f,", (tmp_path / "m.h").read_text())
    assert {name: float.fromhex(number) for name, number in found} == {
        "quanter_steps": 0.5,
        "w_grid_steps": 0.5,
        "fc_multipliers": 0.25,
        "fc_shifts": 0,
        "norm_multipliers": 0.75,
        "norm_shifts": -3,
        "gamma_values": 6,
        "mean_values": 1,
        "variance_values": 4,
    }


def test_classify_prints_the_engines_classes(bin_dir, trained, engine, data):
    text = run(bin_dir / "classify", trained(), data / "images.npy").stdout
    assert list(map(int, text.split())) == engine(trained()).argmax(1).tolist()


def test_export_weights_writes_the_codes_of_the_file(bin_dir, trained, tmp_path):
    text = run(bin_dir / "export_weights", trained(), tmp_path).stdout
    assert re.search(r"fc1.weight +int4 per channel", text)
    stored = load_file(trained())
    nibbles = np.load(tmp_path / "fc1.weight.codes.npy").view(np.uint8).ravel() & 15
    np.testing.assert_array_equal(nibbles[::2] | nibbles[1::2] << 4, stored["fc1.weight"])
    for ours, name in (("weight.scales", "weight_quanter"), ("input.scales", "input_quanter")):
        np.testing.assert_array_equal(
            np.load(tmp_path / f"fc1.{ours}.npy"), stored[f"fc1.{name}.scales"]
        )
