"""Pictures reach a model with the very values that torchvision's usual transforms give."""

import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image, ImageOps
from torchvision import transforms

SIZES = [(37, 50), (50, 37), (16, 16), (19, 16), (5, 7), (301, 97), (20, 20)]


@pytest.fixture
def folder(tmp_path):
    """Pictures of many sizes in each mode, in the order of their names."""
    random = np.random.default_rng(0)
    folder = tmp_path / "pictures"
    folder.mkdir()
    for i, size in enumerate(SIZES):
        picture = Image.fromarray(random.integers(0, 256, (*size, 3), dtype=np.uint8))
        for mode in ("RGB", "L", "P", "1"):
            picture.convert(mode).save(folder / f"{i}-{mode}.png")
        exif = Image.Exif()
        exif[0x0112] = i + 2
        picture.save(folder / f"{i}-turned.PNG", exif=exif)
    return folder


def seen_by_model(bin_dir, folder, channels, *flags):
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", channels, 16, 16])]
        for name in "xy"
    ]
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "negative", *ends)
    model, output = folder.parent / "model.onnx", folder.parent / "seen.npy"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), model)
    command = [bin_dir / "stepgrad", "run", model, "--input", folder, "--output", output, *flags]
    subprocess.run(command, check=True)
    return -np.load(output)


def transformed(folder, mode, *steps):
    pictures = [ImageOps.exif_transpose(Image.open(path)) for path in sorted(folder.iterdir())]
    return np.stack([transforms.Compose(steps)(picture.convert(mode)) for picture in pictures])


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_levels_are_those_of_resize_and_center_crop(bin_dir, folder, mode):
    steps = transforms.Resize(16), transforms.CenterCrop(16), transforms.PILToTensor()
    expected = transformed(folder, mode, *steps)
    np.testing.assert_array_equal(seen_by_model(bin_dir, folder, len(mode)), expected)


def test_flags_give_the_usual_recipe_for_imagenet(bin_dir, folder):
    expected = transformed(
        folder,
        "RGB",
        transforms.Resize(21),
        transforms.CenterCrop(16),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    )
    flags = "--resize 21 --divisor 255 --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
    np.testing.assert_array_equal(seen_by_model(bin_dir, folder, 3, *flags.split()), expected)
