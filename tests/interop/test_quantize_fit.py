"""`stepgrad quantize` fits the weights, keeps to a budget, and never trains for the worse."""

import copy
import re
import shlex

import numpy as np
import pytest
import torch
from torch import nn

from programs import run
from quantize_cases import SCALING, Outcome, export, mlp, snr

# The weights of each layer of the sensor's model.
SIZES = [6 * 32, 32 * 32, 32 * 32, 32 * 2]


def rounded_to_nearest(net, bits):
    """With float activations, and for each row the step of the least error."""
    net, top = copy.deepcopy(net), 2 ** (bits - 1)
    for layer in net.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            rows = layer.weight.data.flatten(1)
            steps = torch.linspace(0.2, 1, 40)[:, None, None] * rows.abs().amax(1, True) / (top - 1)
            tried = (rows / steps).round().clamp(-top, top - 1) * steps
            best = (tried - rows).square().sum(2).argmin(0)
            layer.weight.data = tried[best, torch.arange(len(rows))].view_as(layer.weight)
    return net


def snr_of(other, net, x):
    with torch.no_grad():
        return snr([net(torch.from_numpy(x)).numpy()], [other(torch.from_numpy(x)).numpy()])


def chosen_flags(outcome):
    return shlex.split(re.search(r"chosen widths +(.*)", outcome.stdout)[1])


def chosen_bits(outcome):
    return [int(flag[-3]) for flag in chosen_flags(outcome)[1::2]]


@pytest.mark.parametrize("bits", [3, 4])
def test_fitting_beats_the_best_nearest_rounding(quantize, pictures, bits):
    outcome = quantize(pictures.model, pictures.data, *SCALING, "--layer-bits", f"*={bits}/8")
    nearest = snr_of(rounded_to_nearest(pictures.net, bits), pictures.net, pictures.x)
    assert outcome.metrics["snr_db"] > nearest + 6


def test_a_layer_too_wide_for_one_block_is_fitted(quantize, tmp_path):
    random = np.random.default_rng(0)
    x = np.float32(random.normal(size=(300, 8)) @ random.normal(size=(8, 7000)))
    np.savez(tmp_path / "d.npz", x_train=x[:200], x_test=x[200:])
    net = mlp(7000, 4)
    model = export(net, tmp_path / "m.onnx", {"x": x})
    outcome = quantize(model, tmp_path / "d.npz", "--layer-bits", "*=3/8")
    assert outcome.metrics["snr_db"] > snr_of(rounded_to_nearest(net, 3), net, x[200:]) + 10


def test_a_channel_that_dwarfs_the_others_is_evened_out(quantize, sensor, tmp_path):
    net = mlp(6, 16, 1)
    net[0].weight.data[0] *= 1e4
    net[0].bias.data[0] *= 1e4
    net[-1].weight.data[:, 0] /= 1e4
    outcome = quantize(export(net, tmp_path / "m.onnx", {"x": sensor.x}), sensor.unlabelled)
    assert outcome.metrics["snr_db"] > 25


@pytest.mark.parametrize("flags", [["--lr", 1], ["--lr", 1e-30]])
def test_training_that_does_not_help_is_undone(quantize, sensor, flags):
    trained = quantize(sensor.model, sensor.data, "--epochs", 1, *flags)
    assert "training left the model worse" in trained.stderr
    assert re.search("training +undone", trained.stdout)
    assert "undone" in (trained.out / "report.html").read_text()
    assert trained.bytes == quantize(sensor.model, sensor.data).bytes


def test_the_test_samples_do_not_judge_the_training(quantize, sensor, tmp_path):
    np.savez(tmp_path / "wrong.npz", x=sensor.x, y=sensor.y[::-1])
    flags = [sensor.model, sensor.data, "--weight-bits", 4, "--divisor", 2, "--epochs", 10]
    usual, misled = quantize(*flags), quantize(*flags, "--test-data", tmp_path / "wrong.npz")
    assert "On 50 training samples set aside" in usual.stderr
    assert "Training on 450 samples" in usual.stderr
    assert "undone" not in usual.stdout
    assert misled.bytes == usual.bytes


def test_one_sample_can_be_fitted_on_but_not_trained_on(stepgrad, quantize, sensor, tmp_path):
    np.savez(tmp_path / "one.npz", x_train=sensor.x_train[:1], x_test=sensor.x)
    assert np.isfinite(quantize(sensor.model, tmp_path / "one.npz").metrics["snr_db"])
    words = ["quantize", sensor.model, "--data", tmp_path / "one.npz", "--out", tmp_path]
    assert "at least 2 samples" in stepgrad(*words, "--epochs", 1, status=1).stderr


def test_a_budget_is_kept_and_its_flags_give_the_same_model(quantize, sensor):
    uniform = quantize(sensor.model, sensor.data, "--layer-bits", "*=3/8")
    budget = sum(SIZES) * 3 // 8
    chosen = quantize(sensor.model, sensor.data, "--max-bytes", budget)
    assert chosen.metrics["weight_bytes"] == np.dot(chosen_bits(chosen), SIZES) // 8 <= budget
    assert chosen.metrics["snr_db"] > uniform.metrics["snr_db"]
    assert quantize(sensor.model, sensor.data, *chosen_flags(chosen)).bytes == chosen.bytes


def test_the_other_flags_bound_the_choice(quantize, sensor):
    ample = [sensor.model, sensor.data, "--max-bytes", 10**6]
    assert chosen_bits(quantize(*ample)) == [8, 8, 8, 8]
    assert chosen_bits(quantize(*ample, "--weight-bits", 5)) == [8, 5, 5, 8]
    name = chosen_flags(quantize(*ample))[3].partition("=")[0]
    tight = ["--max-bytes", np.dot([2, 7, 2, 2], SIZES) // 8, "--layer-bits", f"{name}=7/8"]
    assert chosen_bits(quantize(sensor.model, sensor.data, *tight)) == [2, 7, 2, 2]


def test_too_small_a_budget_is_told_the_least_size(stepgrad, quantize, sensor, tmp_path):
    least = sum(SIZES) * 2 // 8
    words = ["quantize", sensor.model, "--data", sensor.data, "--out", tmp_path / "out"]
    refusal = stepgrad(*words, "--max-bytes", least - 1, status=1).stderr
    assert f"the least possible size is {least} bytes" in refusal
    assert not (tmp_path / "out").exists()
    assert "--max-bytes" in stepgrad(*words, "--max-bytes", 0, status=2).stderr
    outcome = quantize(sensor.model, sensor.data, "--max-bytes", least)
    assert outcome.metrics["weight_bytes"] == least
    assert int(re.search(r"\n  --max-bytes (\d+)", outcome.stderr)[1]) == sum(SIZES) * 3 // 8


def test_a_budget_that_does_not_bind_is_not_raised(quantize, sensor):
    outcome = quantize(sensor.model, sensor.data, "--max-bytes", 9000, "--weight-bits", 2)
    assert re.search(r"\n  --(layer|weight)-bits ", outcome.stderr)
    assert "--max-bytes" not in outcome.stderr


class Unrolled(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.inner, self.head = nn.Linear(6, 6), nn.Linear(6, 8), nn.Linear(8, 2)

    def forward(self, x):
        return self.head(self.inner(self.cell(self.cell(x).relu()).relu()).relu())


def test_a_tied_weight_has_one_width(stepgrad, quantize, sensor, tmp_path):
    torch.manual_seed(0)
    given = [export(Unrolled(), tmp_path / "m.onnx", {"x": sensor.x}), sensor.unlabelled]
    assert quantize(*given, "--weight-bits", 3).metrics["weight_bytes"] == 2 * 36 + 18 + 16
    pinned = ["--layer-bits", "cell=4/8"]
    least = 2 * 18 + 12 + 4
    words = ["quantize", given[0], "--data", given[1], "--out", tmp_path, *pinned]
    assert f"size is {least} bytes" in stepgrad(*words, "--max-bytes", 1, status=1).stderr
    assert chosen_bits(quantize(*given, *pinned, "--max-bytes", least)) == [4, 4, 2, 2]


def test_ranks_train_within_the_same_budget(mpirun, bin_dir, quantize, sensor, tmp_path):
    flags = ["--max-bytes", 800, "--max-steps", 6]
    words = ["quantize", sensor.model, "--data", sensor.data, "--threads", 1, "--out", tmp_path]
    two = Outcome(tmp_path, run(*mpirun, "-n", 2, bin_dir / "stepgrad", *words, *flags))
    one = quantize(sensor.model, sensor.data, *flags)
    assert chosen_flags(two) == chosen_flags(one)
    assert two.metrics["snr_db"] == pytest.approx(one.metrics["snr_db"], abs=1)
    refusal = run(bin_dir / "stepgrad", *words, *flags, "--max-bytes", 900, "--resume", status=1)
    assert "--max-bytes" in refusal.stderr
