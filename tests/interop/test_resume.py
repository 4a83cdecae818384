"""mnist_qat stopped by signals and resumed."""

import re
import signal
import subprocess

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from programs import stop
from small_digits import write_small_digits

STEPS_PER_EPOCH = 3
EPOCHS = 120
TOTAL = STEPS_PER_EPOCH * EPOCHS
INPUT = "model.fc1.input_quanter"
BYTE_STEP = np.float32(1) / np.float32(255)


@pytest.fixture(scope="module")
def command(bin_dir, sample_dir, tmp_path_factory):
    data = tmp_path_factory.mktemp("digits")
    write_small_digits(sample_dir, data)
    flags = f"--model mlp --batch-size 16 --epochs {EPOCHS} --threads 1".split()
    return [bin_dir / "mnist_qat", "--data", data, *flags]


@pytest.fixture(scope="module")
def undisturbed(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    assert run(command, out).returncode == 0
    return (out / "model.safetensors").read_bytes()


def run(command, out, *flags):
    return subprocess.run(
        [*command, "--out", out, *flags], capture_output=True, text=True, timeout=300
    )


def saved_steps(out):
    path = out / "checkpoint.safetensors"
    return len(load_file(path)["history.loss"]) if path.exists() else 0


def read_checkpoint(out):
    path = out / "checkpoint.safetensors"
    with safe_open(path, "numpy") as file:
        return load_file(path), file.metadata()


def assert_resumes(command, out, undisturbed):
    done = saved_steps(out)
    result = run(command, out, "--resume")
    assert result.returncode == 0, result.stderr
    assert (f"Resuming from step {done} of {TOTAL}" if done else "starts anew") in result.stderr
    steps = [int(step) for step in re.findall(r"step (\d+)/", result.stderr)]
    epoch_ends = [step for step in range(done + 1, TOTAL + 1) if step % STEPS_PER_EPOCH == 0]
    assert [step for step in steps if step % STEPS_PER_EPOCH == 0] == epoch_ends
    assert (out / "model.safetensors").read_bytes() == undisturbed
    assert not list(out.glob("*.partial"))


# An epoch is reported just before its checkpoint is written. Epoch 4 lies in the steps' warm-up.
@pytest.mark.parametrize("epoch", [1, 4, 30])
def test_a_killed_run_resumes_to_the_same_model(command, undisturbed, tmp_path, epoch):
    status, _ = stop(command, tmp_path, signal.SIGKILL, epoch)
    assert status == -signal.SIGKILL
    assert (epoch - 1) * STEPS_PER_EPOCH <= saved_steps(tmp_path) < TOTAL
    assert_resumes(command, tmp_path, undisturbed)


def test_batch_norm_resumes_after_several_kills_on_two_threads(command, tmp_path):
    convnet = [*command, "--model", "convnet", "--threads", "2"]
    assert run(convnet, tmp_path / "whole").returncode == 0
    for epoch in (3, 20, 40):
        assert stop(convnet, tmp_path / "killed", signal.SIGKILL, epoch)[0] == -signal.SIGKILL
    whole = (tmp_path / "whole" / "model.safetensors").read_bytes()
    assert_resumes(convnet, tmp_path / "killed", whole)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_request_to_stop_writes_a_checkpoint(command, undisturbed, tmp_path, number):
    status, rest = stop(command, tmp_path, number, 2)
    assert status == 1
    assert f"interrupted at step {saved_steps(tmp_path)} of {TOTAL}" in rest
    assert not (tmp_path / "model.safetensors").exists()
    assert_resumes(command, tmp_path, undisturbed)


def test_resuming_without_a_checkpoint_and_after_the_end(command, undisturbed, tmp_path):
    assert_resumes(command, tmp_path, undisturbed)
    (tmp_path / "model.safetensors").unlink()
    assert_resumes(command, tmp_path, undisturbed)


@pytest.mark.parametrize("offset", ["zero_point", "none", "real"])
def test_the_input_keeps_the_grid_of_its_bytes(command, tmp_path, offset):
    assert run(command, tmp_path, "--max-steps", "30", "--offset", offset).returncode == 0
    tensors, metadata = read_checkpoint(tmp_path)
    assert metadata[f"{INPUT}.frozen"] == "true"
    assert tensors[f"{INPUT}.step"] == BYTE_STEP
    assert tensors.get(f"{INPUT}.zero_point", 0) == tensors.get(f"{INPUT}.offset", 0) == 0


def test_a_learned_input_grid_goes_on_learning(command, tmp_path):
    stop(command, tmp_path, signal.SIGTERM, 2)
    # As the first release wrote it.
    tensors, metadata = read_checkpoint(tmp_path)
    learned = np.array(0.9 * BYTE_STEP)
    tensors[f"{INPUT}.step"], metadata[f"{INPUT}.frozen"] = learned, "false"
    save_file(tensors, tmp_path / "checkpoint.safetensors", metadata)

    assert run(command, tmp_path, "--resume").returncode == 0
    tensors, metadata = read_checkpoint(tmp_path)
    assert metadata[f"{INPUT}.frozen"] == "false"
    assert tensors[f"{INPUT}.step"] not in (learned, BYTE_STEP)


@pytest.mark.parametrize(
    ("before", "after"), [([], ["--no-rounded-gradients"]), (["--no-rounded-gradients"], [])]
)
def test_the_rounding_of_gradients_may_change(command, tmp_path, before, after):
    stop([*command, *before], tmp_path, signal.SIGTERM, 2)
    done = saved_steps(tmp_path)
    result = run(command, tmp_path, "--resume", *after)
    assert result.returncode == 0, result.stderr
    assert f"Resuming from step {done} of {TOTAL}" in result.stderr


@pytest.mark.parametrize(
    "flags",
    [
        "--weight-bits 3",
        "--act-bits 3",
        "--float",
        "--model convnet",
        "--epochs 5",
        "--max-steps 3",
        "--batch-size 8",
        "--seed 1",
        "--optimizer sgd",
        "--lr 0.01",
        "--offset real",
        "--activation swish",
        "--augment shift",
    ],
)
def test_other_settings_are_refused(command, tmp_path, flags):
    short = [*command, "--max-steps", "2"]
    assert run(short, tmp_path).returncode == 0
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run(short, tmp_path, "--resume", *flags.split())
    assert result.returncode == 1
    assert f"{flags.split()[0]} was" in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(("first_image", "status"), [(0, 0), (1, 1)])
def test_the_data_may_move_but_not_change(command, sample_dir, tmp_path, first_image, status):
    short = [*command, "--max-steps", "2"]
    assert run(short, tmp_path / "out").returncode == 0
    write_small_digits(sample_dir, tmp_path, first_image)
    result = run(short, tmp_path / "out", "--resume", "--data", tmp_path)
    assert result.returncode == status
    assert ("--data was" if status else "Resuming from step 2") in result.stderr
