"""What the deployment benchmarks share: the programs, and the images that they read."""

import gzip
import shlex
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from launch import MNIST_QAT

MODELS = ("mlp", "convnet", "resnet20", "mobilenet")


def output_of(program: str, *flags: object) -> str:
    """Runs a program of the build; exits with its errors if it fails."""
    words = [str(word) for word in (MNIST_QAT.with_name(program), *flags)]
    result = subprocess.run(words, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{result.stderr}error: {shlex.join(words)} ended with {result.returncode}")
    return result.stdout


def train(name: str, bits: int | None, data: Path, out: Path, steps: int, *flags: object) -> None:
    """Trains on one thread for a number of steps, in float if `bits` is None."""
    widths = ["--float"] if bits is None else ["--weight-bits", bits, "--act-bits", bits]
    length = ["--max-steps", steps, "--epochs", steps, "--batch-size", 32, "--threads", 1]
    output_of("mnist_qat", "--model", name, "--data", data, "--out", out, *widths, *length, *flags)


def read_test_images(data: Path) -> NDArray[np.float32]:
    """The test images as the models take them."""
    path = data / "t10k-images-idx3-ubyte"
    packed = path.with_suffix(".gz")
    content = (path if path.exists() else packed).read_bytes()
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    count, height, width = struct.unpack_from(">3I", content, 4)
    pixels = np.frombuffer(content, np.uint8, offset=16).reshape(count, 1, height, width)
    return pixels.astype(np.float32) / np.float32(255)
