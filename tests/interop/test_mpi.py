"""The programs under mpirun, on local ranks."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from small_digits import write_small_digits

TIMED_OUT = "time limit"


@pytest.fixture(scope="module")
def endless(bin_dir, sample_dir, tmp_path_factory):
    """A run that only a signal or an error ends. Its epochs close with a batch of one image."""
    data = tmp_path_factory.mktemp("digits")
    write_small_digits(sample_dir, data)
    flags = ["--batch-size", "13", "--epochs", "10000000", "--threads", "1", "--resume"]
    return [bin_dir / "mnist_qat", "--data", data, "--model", "mlp", *flags]


def run(*words):
    result = subprocess.run(words, capture_output=True, text=True, timeout=300)
    assert TIMED_OUT not in result.stdout + result.stderr
    return result


def ranks_of(launcher):
    """The process ids of a job, by rank."""
    found = {}
    for listing in Path(f"/proc/{launcher.pid}/task").glob("*/children"):
        for pid in listing.read_text().split():
            settings = Path(f"/proc/{pid}/environ").read_bytes()
            found[int(re.search(rb"OMPI_COMM_WORLD_RANK=(\d+)", settings)[1])] = int(pid)
    return found


def stop_last_rank(mpirun, ranks, command, out, number):
    """Signals the last rank once two epochs are reported, and returns all that the job printed."""
    words = [*mpirun, "-n", str(ranks), *command, "--out", out]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(words, text=True, **pipes) as job, contextlib.ExitStack() as cleanup:
        cleanup.callback(job.terminate)
        text = ""
        while len(set(re.findall(r"epoch (\d+)/", text))) < 2:
            line = job.stdout.readline()
            assert line, text
            text += line
        os.kill(ranks_of(job)[ranks - 1], number)
        text += job.stdout.read()
        assert job.wait() != 0
    assert TIMED_OUT not in text
    return text


def saved_losses(out):
    return load_file(out / "checkpoint.safetensors")["history.loss"]


def assert_resumes(mpirun, ranks, command, out):
    """Returns the loss of the first new step."""
    before = saved_losses(out)
    text = stop_last_rank(mpirun, ranks, command, out, signal.SIGTERM)
    after = saved_losses(out)
    assert text.count(f"Resuming from step {len(before)} of") == 1
    assert re.findall(r"interrupted at step (\d+)", text) == [str(len(after))]
    assert "differs" not in text
    np.testing.assert_array_equal(after[: len(before)], before)
    assert np.isfinite(after).all()
    return after[len(before)]


@pytest.fixture(scope="module")
def stopped(mpirun, endless, tmp_path_factory):
    out = tmp_path_factory.mktemp("stopped")
    stop_last_rank(mpirun, 2, endless, out, signal.SIGTERM)
    return out


def test_two_ranks_learn_and_print_once(mpirun, bin_dir, sample_dir, tmp_path):
    flags = ["--data", sample_dir, "--max-steps", "50", "--threads", "1", "--sync-batch-norm"]
    result = run(*mpirun, "-n", "2", bin_dir / "mnist_qat", *flags, "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("with 2 ranks of 1 thread") == 1
    assert result.stderr.count("step 50/50") == 1
    assert result.stdout.count("accuracy read back") == 1
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["accuracy"] > 90
    assert (metrics["ranks"], metrics["steps"]) == (2, 50)
    assert metrics["all_reduce_bytes"] == pytest.approx(metrics["float_bytes"], rel=0.01)


def test_the_example_learns_and_prints_once(mpirun, bin_dir):
    result = run(*mpirun, "-n", "3", bin_dir / "data_parallel")
    assert result.returncode == 0, result.stderr
    assert float(re.fullmatch(r"([\d.]+)% right\n", result.stdout)[1]) > 95


def test_a_checkpoint_of_two_ranks_resumes_on_three_and_on_one(mpirun, endless, stopped, tmp_path):
    three, one = (
        assert_resumes(mpirun, ranks, endless, shutil.copytree(stopped, tmp_path / str(ranks)))
        for ranks in (3, 1)
    )
    assert three == pytest.approx(one, rel=1e-5)


def test_an_error_on_one_rank_ends_the_job(mpirun, endless, stopped, tmp_path):
    out = shutil.copytree(stopped, tmp_path / "out")
    # Rank 1 cannot see the checkpoint, as on a host without the shared folder.
    first, second = ([*endless, "--out", folder] for folder in (out, tmp_path / "elsewhere"))
    result = run(*mpirun, "-n", "1", *first, ":", "-n", "1", *second)
    assert result.returncode == 1
    assert re.search(r"error: .*elsewhere/checkpoint", result.stderr)
    assert_resumes(mpirun, 2, endless, out)


def test_a_failing_rank_ends_the_job_where_the_launcher_would_not(
    mpirun, endless, stopped, tmp_path
):
    # As srun does, this launcher lets the other ranks go on.
    lenient = "--mca orte_abort_on_non_zero_status 0 --mca orte_allowed_exit_without_sync 1"
    out = shutil.copytree(stopped, tmp_path / "out")
    first, second = ([*endless, "--out", folder] for folder in (out, tmp_path / "elsewhere"))
    result = run(*mpirun, *lenient.split(), "-n", "1", *first, ":", "-n", "1", *second)
    assert re.search(r"error: .*elsewhere/checkpoint", result.stderr)
    # Now and then Open MPI garbles its notice of the abort, and reports that instead.
    assert re.search(r"MPI_ABORT|ORTE_ERROR_LOG: .* in file \S*show_help\.c", result.stderr)


@pytest.mark.usefixtures("mpirun")
def test_the_launcher_of_another_mpi_is_an_error(bin_dir, sample_dir, tmp_path):
    # What MPICH's mpiexec tells the first of two processes.
    launcher = ["env", "PMI_SIZE=2", "PMI_RANK=0"]
    flags = ["--data", sample_dir, "--max-steps", "1", "--out", tmp_path / "out"]
    result = run(*launcher, bin_dir / "mnist_qat", *flags)
    assert result.returncode == 1
    assert "2 processes were launched, but MPI sees this one alone" in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_share_of_one_small_image_trains(mpirun, bin_dir, sample_dir, tmp_path):
    write_small_digits(sample_dir, tmp_path, count=11, stride=7)
    flags = ["--data", tmp_path, "--model", "mobilenet", "--batch-size", "8", "--threads", "1"]
    result = run(*mpirun, "-n", "2", bin_dir / "mnist_qat", *flags, "--out", tmp_path / "out")
    assert result.returncode == 0, result.stderr


def test_a_killed_rank_ends_the_job(mpirun, endless, tmp_path):
    text = stop_last_rank(mpirun, 2, endless, tmp_path, signal.SIGKILL)
    assert "signal 9" in text
    assert_resumes(mpirun, 2, endless, tmp_path)


def test_divergence_is_told_once(mpirun, endless, tmp_path):
    flags = ["--float", "--optimizer", "sgd", "--lr", "1e30", "--out", tmp_path]
    result = run(*mpirun, "-n", "2", *endless, *flags)
    assert result.returncode == 1
    assert result.stderr.count("error: ") == result.stderr.count("training diverged") == 1


def test_a_rank_that_ends_early_fails_the_job(mpirun, bin_dir):
    early = [bin_dir / "test_distributed", "--test-case=none"]
    result = run(*mpirun, "-n", "1", bin_dir / "data_parallel", ":", "-n", "1", *early)
    assert result.returncode == 1
    assert re.search("has ended while another still waits|elsewhere or has ended", result.stderr)
