"""`stepgrad quantize` gives the same model when it is resumed, or run on several ranks."""

import re
import signal

import numpy as np
import pytest
from safetensors.numpy import load_file

from programs import run, stop
from quantize_cases import LOW_BITS, SCALING, Outcome


@pytest.fixture(scope="module")
def long_run(bin_dir, pictures, tmp_path_factory):
    """The words of a run whose epochs have 5 steps, the last with one sample."""
    data = tmp_path_factory.mktemp("few") / "few.npz"
    np.savez(data, **{name: array[::5][:33] for name, array in pictures.arrays.items()})
    flags = [*SCALING, *LOW_BITS, "--epochs", 100, "--batch-size", 7, "--augment", "shift,flip"]
    words = [bin_dir / "stepgrad", "quantize", pictures.model, "--data", data, "--threads", 1]
    return list(map(str, [*words, *flags]))


@pytest.fixture(scope="module")
def undisturbed(long_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    return Outcome(out, run(*long_run, "--out", out))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_resumes_to_the_same_files(long_run, undisturbed, tmp_path, number):
    _, rest = stop(long_run, tmp_path, number, 3)
    assert ("run again with --resume" in rest) == (number != signal.SIGKILL)
    assert not (tmp_path / "model.safetensors").exists()

    resumed = Outcome(tmp_path, run(*long_run, "--out", tmp_path, "--resume"))
    assert 10 <= int(re.search(r"Resuming from step (\d+) of 500", resumed.stderr)[1]) < 500
    assert resumed.bytes == undisturbed.bytes
    ours, theirs = (
        load_file(out / "checkpoint.safetensors") for out in (tmp_path, undisturbed.out)
    )
    # The saved model may be the start, so only the checkpoint is sure to show the training.
    for name in ("history.test_scores", "history.loss"):
        np.testing.assert_array_equal(ours[name], theirs[name])


def test_the_input_keeps_its_calibrated_grid(long_run, undisturbed, tmp_path):
    run(*long_run, "--max-steps", 1, "--out", tmp_path)
    early, late = (load_file(out / "checkpoint.safetensors") for out in (tmp_path, undisturbed.out))
    moved = [name for name in early if name.endswith(".step") and (early[name] != late[name]).any()]
    assert moved
    for part in ("step", "zero_point"):
        name = f"model.stem.0.input_quanter.{part}"
        assert early[name] == late[name]


def test_the_rounding_of_gradients_may_change(long_run, tmp_path):
    short = [*long_run, "--max-steps", 2, "--out", tmp_path]
    run(*short)
    assert "Resuming from step 2" in run(*short, "--resume", "--no-rounded-gradients").stderr


def test_ranks_calibrate_as_one_process_does(mpirun, bin_dir, calibrated, pictures, tmp_path):
    flags = ["--data", pictures.data, *SCALING, *LOW_BITS, "--threads", 1, "--out", tmp_path]
    result = run(*mpirun, "-n", 2, bin_dir / "stepgrad", "quantize", pictures.model, *flags)
    assert Outcome(tmp_path, result).bytes == calibrated.bytes
    assert result.stdout.count("agreement") == result.stderr.count("Calibrating") == 1


def test_ranks_train_as_one_process_does(mpirun, long_run, tmp_path):
    # Each rank draws its own augmentation, and would round its gradients with its own noise.
    words = [*long_run[:-2], "--max-steps", 6, "--no-rounded-gradients"]
    run(*words, "--out", tmp_path / "one")
    result = run(*mpirun, "-n", 2, *words, "--out", tmp_path / "two")
    assert result.stderr.count("with 2 ranks") == result.stdout.count("agreement") == 1
    one, two = (load_file(tmp_path / name / "checkpoint.safetensors") for name in ("one", "two"))
    np.testing.assert_allclose(two["history.loss"], one["history.loss"], rtol=0.02)


def test_an_error_ends_the_job_and_is_told_once(mpirun, long_run, tmp_path):
    good = [*long_run, "--out", tmp_path]
    bad = [*good, "--data", tmp_path / "absent.npz"]
    for ranks in (["-n", 2, *bad], ["-n", 1, *good, ":", "-n", 1, *bad]):
        assert len(re.findall("error: .*absent.npz", run(*mpirun, *ranks, status=1).stderr)) == 1
