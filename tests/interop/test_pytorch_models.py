"""Whole models agree with PyTorch from the same weights; -s shows by how much."""

import subprocess

import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

from peer_worker import read_digits
from torch_models import MODELS

STEPS = 10
BATCH = 32
RATE = 1e-4
# Of millions of activations a few lie within rounding of 0, and ReLU passes their gradient on one
# side only. So the deep models' gradients can differ by percents, also between PyTorch's own memory
# formats, and Adam's steps carry that into the losses.
GRADIENT_TOLERANCE = {"mlp": 1e-3, "convnet": 1e-2, "resnet20": 0.1, "mobilenet": 0.1}
LOSS_TOLERANCE = {"mlp": 1e-4, "convnet": 1e-3, "resnet20": 5e-3, "mobilenet": 5e-3}


@pytest.fixture
def drive(bin_dir, tmp_path):
    def run(command, model, weights, **data):
        given, output = tmp_path / "data.safetensors", tmp_path / "output.safetensors"
        save_file(data, given)
        driver = bin_dir / "pytorch_driver"
        subprocess.run([driver, command, model, weights, given, output], check=True)
        return load_file(output)

    return run


@pytest.mark.parametrize("name", MODELS)
def test_training_tracks_pytorchs_losses(name, drive, sample_dir, tmp_path):
    pixels, labels = (torch.from_numpy(array[: STEPS * BATCH]) for array in read_digits(sample_dir))
    images, labels = pixels.reshape(STEPS, BATCH, 1, 28, 28) / 255, labels.reshape(STEPS, BATCH)
    torch.manual_seed(0)
    model = MODELS[name]()
    weights = tmp_path / "weights.safetensors"
    save_file(model.state_dict(), weights)

    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE)
    expected, gradients = [], {}
    for x, y in zip(images, labels, strict=True):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        gradients = gradients or {key: p.grad for key, p in model.named_parameters()}
        optimizer.step()
        expected.append(loss.item())

    lr = torch.tensor(RATE, dtype=torch.float64)
    results = drive("train", name, weights, images=images, labels=labels, lr=lr)
    for key, gradient in gradients.items():
        assert (results[key] - gradient).norm() < GRADIENT_TOLERANCE[name] * gradient.norm(), key
    errors = (results["losses"] - torch.tensor(expected)).abs()
    print(f"{name}: losses differ by {errors[0]:.1e} at first and {errors.max():.1e} at most")
    assert errors[0] < 1e-5
    assert errors.max() < LOSS_TOLERANCE[name]


def test_resnet18_gives_timms_logits(drive):
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    model = timm.create_model("resnet18.a1_in1k", checkpoint_path=weights).eval()
    torch.manual_seed(0)
    # Enlarged noise has broad shapes as well as grain, so it excites more of the network.
    coarse = torch.nn.functional.interpolate(torch.randn(3, 3, 14, 14), 224, mode="bicubic")
    images = coarse + 0.3 * torch.randn(3, 3, 224, 224)
    with torch.no_grad():
        expected = model(images)

    logits = drive("predict", "resnet18", weights, images=images)["logits"]
    print(f"resnet18: logits differ by {(logits - expected).abs().max():.1e} at most")
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=0)
