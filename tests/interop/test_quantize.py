"""`stepgrad quantize` on small models from PyTorch, checked against ONNX Runtime and NumPy."""

import contextlib
import json
import os
import pty
import re
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file
from torch import nn

from programs import run
from quantize_cases import (
    LOW_BITS,
    SCALING,
    LikeKeras,
    export,
    fitted,
    mlp,
    reference,
    runtime,
    snr,
)

ALWAYS = {"snr_db", "weight_bytes", "model_bytes"}
LABELLED = {"accuracy", "float_accuracy", "float_agreement"}


def assert_classifier_metrics(outcome, logits, pictures, float_logits=None):
    if float_logits is None:
        float_logits = pictures.logits
    answers, float_answers = logits.argmax(1), float_logits.argmax(1)
    expected = {
        "accuracy": 100 * np.mean(answers == pictures.y),
        "float_accuracy": 100 * np.mean(float_answers == pictures.y),
        "float_agreement": 100 * np.mean(answers == float_answers),
        "snr_db": snr([float_logits], [logits]),
        "model_bytes": len(outcome.bytes),
    }
    assert {key: outcome.metrics[key] for key in expected} == pytest.approx(expected, abs=0.01)
    assert re.search(
        rf"accuracy +{expected['float_accuracy']:.2f}% +{expected['accuracy']:.2f}%", outcome.stdout
    )


def test_the_metrics_of_a_classifier_are_those_of_its_file(calibrated, pictures, outputs_of):
    assert calibrated.metrics.keys() == ALWAYS | LABELLED
    assert_classifier_metrics(calibrated, outputs_of(calibrated.model, pictures.x)[0], pictures)
    assert calibrated.metrics["float_accuracy"] > 80
    assert calibrated.metrics["float_agreement"] < 100, "nothing would tell the two models apart"
    assert calibrated.metrics["weight_bytes"] == 8 * 27 + 2 * 8 * 72 * 2 // 8 + 32
    assert "Warning" not in calibrated.stderr
    assert not re.search(r"[\r\x1b]", calibrated.stderr)
    assert "--weight-bits 2" in (calibrated.out / "report.html").read_text()


def test_eval_and_run_apply_the_recorded_preprocessing(
    stepgrad, calibrated, pictures, outputs_of, tmp_path
):
    printed = stepgrad("eval", calibrated.model, "--data", pictures.data).stdout
    assert printed == f"accuracy {calibrated.metrics['accuracy']:.2f}% on 200 images\n"
    printed = stepgrad("eval", pictures.model, "--data", pictures.data, *SCALING).stdout
    assert printed == f"accuracy {calibrated.metrics['float_accuracy']:.2f}% on 200 images\n"

    (logits,) = outputs_of(calibrated.model, pictures.x)
    lines = stepgrad("run", calibrated.model, pictures.data).stdout.splitlines()
    assert [int(re.search(r": (\d) \(", line)[1]) for line in lines] == logits.argmax(1).tolist()
    Image.fromarray(pictures.arrays["x_test"][7]).save(tmp_path / "7.png")
    both = [pictures.data, tmp_path / "7.png"]
    stepgrad("run", calibrated.model, *both, "--output", tmp_path / "all.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "all.npy"), np.vstack([logits, logits[7]]))


def test_training_starts_from_the_fit_and_improves(quantize, calibrated, pictures, outputs_of):
    # The float model has never seen these stripes so faint, so there is something to learn.
    faint = [*SCALING[:4], "--std", 1, *LOW_BITS]
    start = quantize(pictures.model, pictures.data, *faint)
    trained = quantize(pictures.model, pictures.data, *faint, "--epochs", 8, "--lr", 0.01)
    assert trained.metrics.keys() == ALWAYS | LABELLED | {"step_ms"}
    x = pictures.x * 0.25
    (logits,) = outputs_of(trained.model, x)
    in_float = runtime(reference(pictures.model), x=x)["y"]
    assert_classifier_metrics(trained, logits, pictures, in_float)
    answers = logits.argmax(1)
    assert trained.metrics["accuracy"] == pytest.approx(100 * np.mean(answers == pictures.y))
    assert trained.metrics["accuracy"] > start.metrics["accuracy"] + 3
    scores = load_file(trained.out / "checkpoint.safetensors")["history.test_scores"]
    assert (len(scores), scores[-1]) == (8, pytest.approx(trained.metrics["accuracy"]))

    idle = quantize(
        pictures.model, pictures.data, *SCALING, *LOW_BITS, "--max-steps", 2, "--lr", 1e-30
    )
    assert f"before training: test accuracy {calibrated.metrics['accuracy']:.2f}%" in idle.stderr
    assert idle.bytes == calibrated.bytes


def test_only_the_seed_and_the_training_samples_decide(quantize, calibrated, pictures, tmp_path):
    np.savez(tmp_path / "bright.npz", x=pictures.arrays["x_test"] | 128, y=pictures.y)
    flags = [pictures.model, pictures.data, *SCALING, *LOW_BITS]
    other_test = quantize(*flags, "--test-data", tmp_path / "bright.npz")
    assert other_test.metrics != calibrated.metrics
    assert other_test.bytes == calibrated.bytes
    assert quantize(*flags, "--seed", 1).bytes != calibrated.bytes


def test_calibration_reaches_the_end_of_sorted_data(quantize, sensor, tmp_path):
    x = np.concatenate([np.tile(sensor.x_train, (4, 1)) / 100, sensor.x_train])
    np.savez(tmp_path / "sorted.npz", x_train=x, x_test=sensor.x)
    assert quantize(sensor.model, tmp_path / "sorted.npz").metrics["snr_db"] > 40


def test_wrong_preprocessing_is_warned_of(quantize, pictures, sensor):
    assert "near chance" in quantize(pictures.model, pictures.data, "--divisor", 65535).stderr
    assert "near chance" in quantize(sensor.model, sensor.data, "--mean", 5).stderr


@pytest.mark.parametrize("training", [[], ["--max-steps", 5, "--augment", "shift,flip"]])
def test_the_export_replaces_a_file_of_nhwc_with_softmax(
    stepgrad, quantize, pictures, outputs_of, tmp_path, training
):
    x = pictures.arrays["x_test"].astype(np.float32)
    model = export(LikeKeras(pictures.net), tmp_path / "k.onnx", {"photo:0": x}, ["shares/out"])
    shares = runtime(reference(model), **{"photo:0": x})["shares/out"]
    np.testing.assert_allclose(outputs_of(model, x)[0], shares, atol=1e-5)
    first_line = stepgrad("run", model, pictures.data).stdout.splitlines()[0]
    assert first_line.endswith(f": {shares[0].argmax()} ({100 * shares[0].max():.1f}%)")

    outcome = quantize(model, pictures.data, *training)
    (logits,) = outputs_of(outcome.model, x)
    assert_classifier_metrics(outcome, logits, pictures)
    assert outcome.metrics["snr_db"] > 25
    facts = json.loads(stepgrad("inspect", outcome.model, "--json").stdout)
    assert facts["metadata"]["stepgrad_final_softmax"] == "removed"
    np.savez(tmp_path / "shares.npz", x_test=x, y_test=shares)
    assert (
        "with logits" in stepgrad("eval", outcome.model, "--data", tmp_path / "shares.npz").stderr
    )
    stepgrad("export", outcome.model, "--output", tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == (outcome.out / "model.onnx").read_bytes()
    dropped_in = runtime(outcome.out / "model.onnx", **{"photo:0": x})["shares/out"]
    ours = torch.from_numpy(logits).softmax(1).numpy()
    np.testing.assert_allclose(dropped_in, ours, atol=0.02)
    # Its rounded biases move a few codes, which must matter less than quantizing does.
    assert snr([ours], [dropped_in]) > max(snr([shares], [ours]), 40)


def test_arrays_and_a_folder_of_pngs_give_the_same_model(quantize, pictures, tmp_path):
    for split in ("train", "test"):
        samples = zip(pictures.arrays[f"x_{split}"], pictures.arrays[f"y_{split}"], strict=True)
        for i, (image, label) in enumerate(samples):
            (tmp_path / split / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(tmp_path / split / str(label) / f"{i:04}.png")
    flags = [*SCALING, *LOW_BITS, "--max-steps", 4]
    arrays, folder = (quantize(pictures.model, data, *flags) for data in (pictures.data, tmp_path))
    assert arrays.bytes == folder.bytes


def test_arrays_and_a_table_give_the_same_model(quantize, sensor, tmp_path):
    splits = {"train": (sensor.x_train, sensor.y_train), "test": (sensor.x, sensor.y)}
    arrays = {}
    for split, (x, y) in splits.items():
        arrays |= {f"x_{split}": x, f"y_{split}": y[:, 0]}
        table = {"delimiter": ",", "header": "a,b,c,d,e,f,target", "comments": ""}
        (tmp_path / "tables").mkdir(exist_ok=True)
        np.savetxt(tmp_path / "tables" / f"{split}.csv", np.hstack([x, y[:, :1]]), **table)
    np.savez(tmp_path / "arrays.npz", **arrays)
    model = export(mlp(6, 8, 8, 1), tmp_path / "m.onnx", {"x": sensor.x})
    a, b = (quantize(model, tmp_path / name, "--max-steps", 4) for name in ("arrays.npz", "tables"))
    assert a.bytes == b.bytes


def test_a_regressor_is_measured_by_its_error(stepgrad, quantize, sensor, outputs_of):
    # The float model was not trained on inputs so small, so there is something to learn.
    flags = [sensor.model, sensor.data, "--weight-bits", 4, "--divisor", 2]
    start, trained = quantize(*flags), quantize(*flags, "--epochs", 10, "--lr", 0.003)
    assert start.metrics.keys() == ALWAYS | {"rmse", "float_rmse"}
    assert "Warning" not in start.stderr + trained.stderr
    assert trained.metrics["rmse"] < 0.8 * start.metrics["rmse"]
    in_float = runtime(reference(sensor.model), x=sensor.x / 2)["y"]
    (values,) = outputs_of(trained.model, sensor.x / 2)
    for key, given in (("rmse", values), ("float_rmse", in_float)):
        assert trained.metrics[key] == pytest.approx(
            np.sqrt(np.mean((given - sensor.y) ** 2)), 1e-4
        )
    printed = stepgrad("eval", trained.model, "--data", sensor.data).stdout
    assert printed == f"RMSE {trained.metrics['rmse']:.6g} on 100 samples\n"
    lines = stepgrad("run", trained.model, sensor.unlabelled).stdout.splitlines()
    np.testing.assert_array_equal(np.float32([line.split()[-2:] for line in lines]), values)


def test_small_weights_are_trained_as_gently_as_others(quantize, sensor, tmp_path):
    net = mlp(6, 32, 32, 2)
    net[0].weight.data /= 10_000
    model = export(net, tmp_path / "m.onnx", {"x": sensor.x})
    flags = ["--divisor", 0.0001, "--epochs", 1, "--lr", 0.0003]
    checkpoint = quantize(model, sensor.unlabelled, *flags).out / "checkpoint.safetensors"
    assert load_file(checkpoint)["history.test_scores"][-1] > 80


def test_without_targets_the_float_model_alone_teaches(quantize, sensor, tmp_path):
    x = np.random.default_rng(2).normal(size=(6000, 6)).astype(np.float32)
    np.savez(tmp_path / "many.npz", x_train=x[:5000], x_test=x[5000:])
    flags = [sensor.model, tmp_path / "many.npz", "--weight-bits", 2]
    start, trained = quantize(*flags), quantize(*flags, "--epochs", 20)
    assert trained.metrics["snr_db"] > start.metrics["snr_db"] + 1
    assert not start.metrics.keys() & {"accuracy", "rmse"}


def test_agreement_is_for_classifiers_with_or_without_labels(quantize, pictures, sensor, tmp_path):
    np.savez(tmp_path / "x.npz", **{k: v for k, v in pictures.arrays.items() if k[0] == "x"})
    unlabelled = quantize(pictures.model, tmp_path / "x.npz", *SCALING)
    assert unlabelled.metrics.keys() == ALWAYS | {"float_agreement"}
    autoencoder = export(mlp(6, 4, 6), tmp_path / "m.onnx", {"x": sensor.x})
    assert quantize(autoencoder, sensor.unlabelled).metrics.keys() == ALWAYS


def test_one_logit_for_yes_or_no(quantize, sensor, outputs_of, tmp_path):
    yes, test_yes = (np.float32(x[:, :1] * x[:, 1:2] > 0) for x in (sensor.x_train, sensor.x))
    net = fitted(mlp(6, 16, 16, 1), sensor.x_train, yes, nn.BCEWithLogitsLoss())
    model = export(net, tmp_path / "m.onnx", {"x": sensor.x})
    arrays = {"x_train": sensor.x_train, "y_train": yes, "x_test": sensor.x, "y_test": test_yes}
    np.savez(tmp_path / "d.npz", **arrays)
    outcome = quantize(model, tmp_path / "d.npz", "--epochs", 3, "--lr", 0.001)
    right = (runtime(reference(model), x=sensor.x)["y"] > 0) == test_yes
    assert outcome.metrics["float_accuracy"] == pytest.approx(100 * right.mean())
    assert outcome.metrics["snr_db"] > 20, "a squared error would pull the logits to 0 and 1"

    coarse = quantize(model, tmp_path / "d.npz", *LOW_BITS)
    answers = outputs_of(coarse.model, sensor.x)[0] > 0
    assert coarse.metrics["accuracy"] == pytest.approx(100 * np.mean(answers == test_yes))
    same = (answers == test_yes) == right
    assert 100 > coarse.metrics["float_agreement"] == pytest.approx(100 * same.mean())
    assert "Confusion matrix" in (coarse.out / "report.html").read_text()

    # Shares near a half have a poor RMSE, and the same good answers.
    net[-1].weight.data /= 1000
    net[-1].bias.data /= 1000
    timid = export(nn.Sequential(net, nn.Sigmoid()), tmp_path / "t.onnx", {"x": sensor.x})
    assert "near chance" not in quantize(timid, tmp_path / "d.npz").stderr


class WithAnswer(LikeKeras):
    def forward(self, x):
        shares = super().forward(x)
        return shares, shares.argmax(1)


def test_a_softmax_that_must_stay_trains_like_one_that_is_removed(quantize, pictures, tmp_path):
    x = {"x": pictures.arrays["x_test"].astype(np.float32)}
    removed = export(LikeKeras(pictures.net), tmp_path / "a.onnx", x)
    kept = export(WithAnswer(pictures.net), tmp_path / "b.onnx", x, ["y", "answer"])
    both = [quantize(model, pictures.data, "--max-steps", 3) for model in (removed, kept)]
    assert [b"stepgrad_final_softmax" in one.bytes for one in both] == [True, False]
    losses = [load_file(one.out / "checkpoint.safetensors")["history.loss"] for one in both]
    np.testing.assert_allclose(*losses, rtol=0.02)


def test_a_model_that_8_bits_destroy_is_called_damaged(quantize, sensor, tmp_path):
    net, units = mlp(6, 16, 1), np.float32([1e5, 1, 1, 1, 1, 1])
    # One feature dwarfs the others, and no layer before it could even that out.
    net[0].weight.data /= torch.from_numpy(units)
    net[-1].bias.data -= net(torch.from_numpy(sensor.x * units)).mean().data
    np.savez(tmp_path / "d.npz", x_train=sensor.x_train * units, x_test=sensor.x * units)
    outcome = quantize(export(net, tmp_path / "m.onnx", {"x": sensor.x}), tmp_path / "d.npz")
    assert outcome.metrics["snr_db"] < 6
    for text in (outcome.stderr, (outcome.out / "report.html").read_text()):
        assert "the quantized model is damaged" in text
        assert "dwarf the others" in text


def test_outputs_without_any_error_give_valid_json(quantize, sensor, tmp_path):
    net = mlp(6, 4, 1)
    nn.init.zeros_(net[-1].weight)
    model = export(net, tmp_path / "m.onnx", {"x": sensor.x})
    assert quantize(model, sensor.unlabelled).metrics["snr_db"] == 200


class TwoWays(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.joint = mlp(6, 8), mlp(3, 8), mlp(16, 16, 16)
        self.one, self.other = nn.Linear(16, 2), nn.Linear(16, 5)

    def forward(self, a, b):
        features = self.joint(torch.cat([self.left(a), self.right(b)], 1).relu()).relu()
        return self.one(features), self.other(features)


def test_two_inputs_and_two_outputs(stepgrad, quantize, sensor, outputs_of, tmp_path):
    train, test = ({"a": x, "b": 3 * x[::-1, :3]} for x in (sensor.x_train, sensor.x))
    model = export(TwoWays(), tmp_path / "m.onnx", test, ["p", "q"])
    np.savez(tmp_path / "train.npz", **train)
    np.savez(tmp_path / "test.npz", **test)
    flags = ["--test-data", tmp_path / "test.npz", "--epochs", 1]
    outcome = quantize(model, tmp_path / "train.npz", *flags)
    given = outputs_of(outcome.model, *test.values(), count=2)
    in_float = runtime(reference(model), **test)
    assert outcome.metrics.keys() == ALWAYS | {"step_ms"}
    assert outcome.metrics["snr_db"] == pytest.approx(snr(in_float.values(), given), abs=0.01)
    dropped_in = runtime(outcome.out / "model.onnx", **test)
    assert list(dropped_in) == ["p", "q"]
    assert snr(given, dropped_in.values()) > outcome.metrics["snr_db"] > 30
    paths = ["--output", tmp_path / "p.npy", "--output", tmp_path / "q.npy"]
    stepgrad("run", outcome.model, tmp_path / "test.npz", *paths)
    np.testing.assert_array_equal(np.load(tmp_path / "q.npy"), given[1])


def test_a_float_model_file_reads_pixels_as_it_was_trained(
    stepgrad, quantize, bin_dir, pictures, tmp_path
):
    flags = ["--data", pictures.data, "--float", "--threads", 1, "--out", tmp_path]
    run(bin_dir / "mnist_qat", *flags, "--batch-size", 16)
    accuracy = json.loads((tmp_path / "metrics.json").read_text())["accuracy"]
    outcome = quantize(tmp_path / "model.safetensors", pictures.data, "--max-steps", 3)
    assert outcome.metrics["float_accuracy"] == pytest.approx(accuracy)
    assert accuracy > 60
    assert outcome.metrics["float_agreement"] > 95
    printed = stepgrad("eval", outcome.model, "--data", pictures.data).stdout
    assert printed == f"accuracy {outcome.metrics['accuracy']:.2f}% on 200 images\n"


def test_the_other_commands_take_an_onnx_file(stepgrad, pictures, tmp_path):
    assert json.loads(stepgrad("inspect", pictures.model, "--json").stdout)["totals"][
        "weight_bytes"
    ] == 4 * (8 * 27 + 2 * 8 * 72 + 32)
    assert "median" in stepgrad("bench", pictures.model, "--seconds", 0.01).stdout
    stepgrad("export", pictures.model, "--output", tmp_path / "again.onnx")
    again = runtime(tmp_path / "again.onnx", x=pictures.x)["y"]
    np.testing.assert_allclose(again, pictures.logits, atol=1e-4)


class Squeezing(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = mlp(6, 8, 2)

    def forward(self, x):
        return self.net(x).squeeze(0)


def test_a_batch_that_stays_fixed_can_be_run_and_measured(stepgrad, sensor, outputs_of, tmp_path):
    model = export(Squeezing(), tmp_path / "m.onnx", {"x": sensor.x})
    expected = np.vstack([runtime(model, x=x[None])["y"] for x in sensor.x])
    np.testing.assert_allclose(
        outputs_of(model, sensor.x[:1])[0], expected[0], atol=1e-5, strict=True
    )
    stepgrad("run", model, sensor.data, "--output", tmp_path / "y.npy")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-5)
    rmse = float(stepgrad("eval", model, "--data", sensor.data).stdout.split()[1])
    assert rmse == pytest.approx(np.sqrt(np.mean((expected - sensor.y) ** 2)), 1e-4)
    refusal = stepgrad("quantize", model, "--data", sensor.data, "--out", tmp_path, status=1)
    assert "dynamic first axis" in refusal.stderr


def test_every_phase_ends_on_a_line_of_its_own_on_a_terminal(bin_dir, sensor, tmp_path):
    screen, terminal = pty.openpty()
    words = ["quantize", sensor.model, "--data", sensor.data, "--epochs", "2", "--out", tmp_path]
    streams = {"stdout": terminal, "stderr": terminal, "env": os.environ | {"TERM": "xterm"}}
    shown = b""
    with subprocess.Popen([bin_dir / "stepgrad", *words], **streams) as process:
        os.close(terminal)
        # Linux reports the closing of the other end as an error.
        with os.fdopen(screen, "rb", buffering=0) as reader, contextlib.suppress(OSError):
            while chunk := reader.read(4096):
                shown += chunk
    assert process.returncode == 0, shown
    assert b"] epoch 2/2" in shown
    lines = [line.split("\r")[-1] for line in shown.decode().split("\r\n")]
    assert not [line for line in lines if line.startswith("[")], lines


@pytest.mark.parametrize("bits", ["6/4", "7/5"])
def test_the_export_keeps_the_codes_of_a_blank_input(quantize, sensor, outputs_of, tmp_path, bits):
    # Among so many biases, some lie next to the boundary between two codes.
    model = export(mlp(6, 4096, 1), tmp_path / "m.onnx", {"x": sensor.x})
    outcome = quantize(model, sensor.unlabelled, "--layer-bits", f"*={bits}")
    blank = np.zeros((1, 6), np.float32)
    (expected,) = outputs_of(outcome.model, blank)
    stored = load_file(outcome.model)
    last = max(name for name in stored if name.endswith(".weight")).removesuffix("weight")
    unit = (stored[last + "weight_quanter.scales"] * stored[last + "input_quanter.scales"]).item()
    # Only the last bias is rounded.
    assert abs(runtime(outcome.out / "model.onnx", x=blank)["y"] - expected) <= 0.51 * unit
