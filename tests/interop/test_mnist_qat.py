"""mnist_qat as a user runs it, for a few steps on the sample."""

import contextlib
import gzip
import json
import math
import os
import pty
import re
import subprocess
import termios
import tty

import numpy as np
import pytest
from safetensors.numpy import load_file

from idx_files import read_idx, write_idx
from programs import run

TRAIN_IMAGES = "train-images-idx3-ubyte"
TRAIN_LABELS = "train-labels-idx1-ubyte"
TEST_IMAGES = "t10k-images-idx3-ubyte"
TEST_LABELS = "t10k-labels-idx1-ubyte"


def read_metrics(out):
    return json.loads((out / "metrics.json").read_text())


def assert_one_message(result, status, cause):
    assert result.returncode == status, result.stderr
    assert len([line for line in result.stderr.splitlines() if cause in line]) == 1, result.stderr


@pytest.fixture(scope="module")
def digits(sample_dir):
    """So few digits that evaluating the largest model takes no time."""
    counts = {TRAIN_IMAGES: 512, TRAIN_LABELS: 512, TEST_IMAGES: 100, TEST_LABELS: 100}
    return {name: read_idx(sample_dir / f"{name}.gz")[:count] for name, count in counts.items()}


@pytest.fixture
def data(digits, tmp_path):
    folder = tmp_path / "my digits"
    folder.mkdir()
    for name, array in digits.items():
        write_idx(folder / name, array)
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def train(bin_dir, data, tmp_path):
    """Runs a few steps on `data`; the results go to the default folder, which is `out`."""

    def process(*flags, steps=3):
        command = [bin_dir / "mnist_qat", "--data", data, "--max-steps", steps, *flags]
        return subprocess.run(
            list(map(str, command)), cwd=tmp_path, capture_output=True, text=True, timeout=300
        )

    return process


@pytest.fixture(scope="module")
def epoch(bin_dir, sample_dir, tmp_path_factory):
    """One epoch of the default model on the whole sample: its --out and the finished process."""
    out = tmp_path_factory.mktemp("epoch")
    command = [bin_dir / "mnist_qat", "--data", sample_dir, "--epochs", "1", "--out", out]
    # Bytes, because text mode would turn a carriage return into a newline.
    result = subprocess.run(command, capture_output=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return out, result


def test_metrics_describe_the_run(epoch):
    out, result = epoch
    metrics = read_metrics(out)
    assert (metrics["train_samples"], metrics["test_samples"]) == (10_000, 2_000)
    assert 93 < metrics["accuracy"] <= 100
    assert metrics["agreement"] == 2_000
    assert metrics["qat_accuracy"] == pytest.approx(metrics["accuracy"], abs=0.051)
    assert 0 < metrics["step_ms"] < math.inf
    assert metrics["model_bytes"] == (out / "model.safetensors").stat().st_size
    assert metrics["model_bytes"] <= 230_000
    assert metrics["float_bytes"] > 7 * metrics["model_bytes"]
    assert f"{metrics['accuracy']:.2f}" in result.stdout.decode()


def test_the_report_has_the_command_and_the_test_score(epoch):
    out, result = epoch
    accuracy = read_metrics(out)["qat_accuracy"]
    assert load_file(out / "checkpoint.safetensors")["history.test_scores"] == pytest.approx(
        [accuracy]
    )
    assert f"after epoch 1: test accuracy {accuracy:.2f}%" in result.stderr.decode()
    assert "--epochs 1" in (out / "report.html").read_text()


def test_safetensors_opens_the_model_and_finds_packed_codes(epoch):
    out, _ = epoch
    tensors = load_file(out / "model.safetensors")
    codes = max((t for name, t in tensors.items() if name.startswith("fc1.")), key=np.size)
    assert codes.dtype == np.uint8
    assert codes.size == 3136 * 128 * 4 // 8
    assert all(np.isfinite(tensor).all() for tensor in tensors.values())


def test_progress_is_plain_lines_off_a_terminal(epoch):
    _, result = epoch
    assert b"loss" in result.stderr
    assert not re.search(rb"[\r\x1b]", result.stderr + result.stdout)


def test_progress_is_redrawn_in_place_on_a_terminal(bin_dir, data, out):
    screen, terminal = pty.openpty()
    tty.setraw(terminal)  # Otherwise the terminal adds carriage returns of its own.
    termios.tcsetwinsize(terminal, (24, 120))
    command = [bin_dir / "mnist_qat", "--data", data, "--out", out]
    env = os.environ | {"TERM": "xterm"}
    shown = b""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=env) as process:
        os.close(terminal)
        # Linux reports the closing of the other end as an error.
        with os.fdopen(screen, "rb", buffering=0) as reader, contextlib.suppress(OSError):
            while chunk := reader.read(4096):
                shown += chunk
    assert process.returncode == 0, shown
    assert re.search(rb"\r[^\n]*loss", shown), shown


@pytest.mark.parametrize(("count", "said"), [(1, "with 1 thread."), (2, "with 2 threads.")])
def test_the_default_threads_follow_the_affinity(bin_dir, data, out, monkeypatch, count, said):
    cpus = sorted(os.sched_getaffinity(0))[:count]
    if len(cpus) < count:
        pytest.skip(f"it needs {count} CPUs")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    taskset = ["taskset", "--cpu-list", ",".join(map(str, cpus))]
    flags = ["--data", data, "--model", "mlp", "--max-steps", 1, "--out", out]
    assert said in run(*taskset, bin_dir / "mnist_qat", *flags).stderr


def test_the_seed_decides_every_byte_of_the_model(train, out):
    def model_for(seed):
        assert train("--seed", seed, "--threads", 2, steps=8).returncode == 0
        return (out / "model.safetensors").read_bytes()

    first = model_for(1)
    assert model_for(1) == first
    assert model_for(2) != first


@pytest.mark.parametrize(
    "flags",
    [
        "--model mlp",
        "--model convnet",
        "--model resnet20",
        "--model mobilenet",
        "--float",
        "--weight-bits 2 --act-bits 2",
        "--weight-bits 3 --act-bits 8",
        "--offset none",
        "--offset real --activation swish",
        "--offset zero_point --activation swish",
        "--optimizer sgd",
        "--augment shift,flip",
    ],
)
def test_a_few_steps_give_a_model_that_reads_back(train, out, flags):
    result = train("--batch-size", 32, *flags.split())
    assert result.returncode == 0, result.stderr
    metrics = read_metrics(out)
    assert (metrics["train_samples"], metrics["test_samples"]) == (512, 100)
    # Real offsets leave the products in float, which is said, and not exact.
    in_float = "real" in flags
    assert ("run in float" in result.stderr) == in_float
    assert metrics["agreement"] >= (99 if in_float else 100)


@pytest.mark.parametrize("name", [TRAIN_IMAGES, TRAIN_LABELS, TEST_IMAGES, TEST_LABELS])
def test_a_missing_file_is_named(train, data, name):
    (data / name).unlink()
    assert_one_message(train(), 1, name)


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("kept_bytes", [0, 10, 5_000])
def test_a_truncated_file_is_named(train, data, suffix, kept_bytes):
    whole = (data / TRAIN_IMAGES).read_bytes()
    (data / TRAIN_IMAGES).unlink()
    stored = gzip.compress(whole) if suffix else whole
    (data / (TRAIN_IMAGES + suffix)).write_bytes(stored[:kept_bytes])
    assert_one_message(train(), 1, TRAIN_IMAGES)


def test_too_few_labels_are_counted(train, data, digits):
    write_idx(data / TRAIN_LABELS, digits[TRAIN_LABELS][:499])
    result = train()
    assert_one_message(result, 1, "499")
    assert "512" in result.stderr.splitlines()[-1]


def test_labels_in_place_of_images_are_named(train, data, digits):
    write_idx(data / TRAIN_IMAGES, digits[TRAIN_LABELS])
    assert_one_message(train(), 1, TRAIN_IMAGES)


def test_test_images_of_another_size_are_refused(train, data, digits):
    write_idx(data / TEST_IMAGES, digits[TEST_IMAGES][:, :20, :20])
    result = train()
    assert result.returncode == 1
    # Either the images' own size or the width that they give the first Linear.
    assert re.search(r"\b(20|20x20|1600)\b", result.stderr.splitlines()[-1]), result.stderr


@pytest.mark.parametrize("flag", ["--weight-bits", "--act-bits"])
@pytest.mark.parametrize("bits", [1, 9])
def test_a_bit_width_out_of_range_is_wrong_usage(train, flag, bits):
    assert_one_message(train(flag, bits), 2, flag)


def test_a_diverging_run_says_so_and_keeps_the_earlier_model(train, out):
    assert train().returncode == 0
    earlier = (out / "model.safetensors").read_bytes()
    assert_one_message(train("--lr", "1e30", steps=12), 1, "diverged")
    assert (out / "model.safetensors").read_bytes() == earlier


def test_diverging_in_the_last_step_is_a_failure_too(train, out):
    assert_one_message(train("--model", "mlp", "--float", "--lr", "1e30", steps=1), 1, "diverged")
    assert not (out / "model.safetensors").exists()


@pytest.mark.parametrize("rate", ["nan", "inf", "0", "fast"])
def test_a_rate_that_is_no_positive_number_is_wrong_usage(train, rate):
    assert_one_message(train("--lr", rate), 2, "--lr")
