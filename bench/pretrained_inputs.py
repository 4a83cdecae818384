"""The normalized inputs of the pretrained networks, made without our programs."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pretrained import Network

Array = NDArray[Any]


def pictures(folder: Path, network: Network, shape: list[int]) -> Array:
    channels_first = shape[1] == 3
    side = shape[2]

    def read(path: Path) -> Array:
        image = Image.open(path).convert("RGB")
        width, height = (size * network.resize // min(image.size) for size in image.size)
        left, top = (width - side) // 2, (height - side) // 2
        image = image.resize((width, height), Image.Resampling.BILINEAR)
        pixels = np.asarray(image.crop((left, top, left + side, top + side)))
        values: Array = (pixels / network.divisor - network.mean) / network.std
        return (values.transpose(2, 0, 1) if channels_first else values).astype(np.float32)

    return np.stack([read(path) for path in sorted(folder.glob("*/*"))])


def splits(data: Path, network: Network, shape: list[int]) -> tuple[Array, Array]:
    if data.is_dir():
        return pictures(data / "train", network, shape), pictures(data / "val", network, shape)
    arrays = np.load(data)
    return arrays["x_train"].astype(np.float32), arrays["x_test"].astype(np.float32)
