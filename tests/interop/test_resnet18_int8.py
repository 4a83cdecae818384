"""A pretrained ResNet-18 at 8 bits, in the engine and in ONNX Runtime; -s shows the errors."""

import subprocess

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from PIL import Image
from torchvision import transforms

import ort_session

IMAGES = 16


def views(count):
    """Random crops and flips of the one photograph that matplotlib ships."""
    photograph = Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False))
    view = transforms.Compose(
        [
            transforms.RandomResizedCrop(224, scale=(0.3, 1)),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
        ]
    )
    return torch.stack([view(photograph) for _ in range(count)])


def quantize_in_pytorch(model, calibration):
    """The same scheme with PyTorch's own ops: uint8 inputs by range, int8 weights per channel."""
    products = [m for m in model.modules() if isinstance(m, torch.nn.Conv2d | torch.nn.Linear)]
    grids = {}

    def observe(layer, inputs):
        low, high = min(inputs[0].min().item(), 0), max(inputs[0].max().item(), 0)
        step = (high - low) / 255
        grids[layer] = (step, round(-low / step), 0, 255)

    def quantize(layer, inputs):
        return torch.fake_quantize_per_tensor_affine(inputs[0], *grids[layer])

    observers = [layer.register_forward_pre_hook(observe) for layer in products]
    model(calibration)
    for layer, observer in zip(products, observers, strict=True):
        observer.remove()
        layer.register_forward_pre_hook(quantize)
        steps = layer.weight.flatten(1).abs().amax(1) / 127
        zeros = torch.zeros(len(steps), dtype=torch.int32)
        layer.weight.data = torch.fake_quantize_per_channel_affine(
            layer.weight, steps, zeros, 0, -127, 127
        )


def test_resnet18_at_8_bits_stays_close_to_float(bin_dir, tmp_path):
    def run(program, *words):
        subprocess.run([bin_dir / program, *words], check=True, cwd=tmp_path)

    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    torch.manual_seed(0)
    calibration, images = views(IMAGES), views(IMAGES)
    np.save(tmp_path / "calibration.npy", calibration.numpy())
    np.save(tmp_path / "images.npy", images.numpy())
    model = timm.create_model("resnet18.a1_in1k", checkpoint_path=weights).eval()
    with torch.no_grad():
        exact = model(images).numpy()
        quantize_in_pytorch(model, calibration)
        simulated = model(images).numpy()

    run("resnet18_driver", weights, "calibration.npy", "images.npy", "model", "converted.npy")
    run("stepgrad", "run", "model", "--input", "images.npy", "--output", "engine.npy")
    run("stepgrad", "export", "model", "--output", "model.onnx")
    engine = np.load(tmp_path / "engine.npy")
    assert engine.tobytes() == np.load(tmp_path / "converted.npy").tobytes()

    runtime = ort_session.Session(tmp_path / "model.onnx")(images.numpy())[0]

    def error(name, logits):
        # Against the logits' spread: their common level says nothing of the class.
        share = np.sqrt(np.mean((logits - exact) ** 2)) / exact.std()
        same = np.sum(logits.argmax(1) == exact.argmax(1))
        print(f"{name}: RMS error {share:.1%} of the spread, same class for {same} of {IMAGES}")
        return share

    # These weights give outliers that stretch the ranges, so the scheme itself loses about 30%.
    bound = 1.2 * error("PyTorch's simulation", simulated)
    errors = error("the engine", engine), error("ONNX Runtime", runtime)
    assert max(errors) < min(bound, 0.4)
