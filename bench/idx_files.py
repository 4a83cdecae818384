"""Reads and writes MNIST's file format."""

import gzip
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def read_idx(path: Path) -> NDArray[np.uint8]:
    """The bytes of a plain or gzipped file, in their shape."""
    stored = path.read_bytes()
    # PyTorch takes only arrays that can be written to.
    data = bytearray(gzip.decompress(stored) if stored.startswith(b"\x1f\x8b") else stored)
    shape = struct.unpack_from(f">{data[3]}I", data, 4)
    return np.frombuffer(data, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)


def write_idx(path: Path, array: NDArray[np.uint8]) -> None:
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    path.write_bytes(header + array.tobytes())


def read_test_images(folder: Path) -> NDArray[np.float32]:
    """The test images as the models take them: [N, 1, height, width], from 0 to 1."""
    path = folder / "t10k-images-idx3-ubyte"
    pixels = read_idx(path if path.exists() else path.with_suffix(".gz"))
    return np.expand_dims(pixels, 1).astype(np.float32) / np.float32(255)
