"""Small models from PyTorch with their data, and what `stepgrad quantize` makes of them."""

import itertools
import json
import warnings

import numpy as np
import pytest
import torch
from torch import nn

from ort_session import unoptimized_session

LOW_BITS = ["--weight-bits", 2, "--act-bits", 2]
SCALING = ["--divisor", 255, "--mean", "0.4,0.5,0.6", "--std", 0.25]
MEAN = np.array([0.4, 0.5, 0.6], np.float32)


class Outcome:
    def __init__(self, out, result):
        self.out, self.stdout, self.stderr = out, result.stdout, result.stderr
        self.model = out / "model.safetensors"
        self.bytes = self.model.read_bytes()
        self.metrics = json.loads((out / "metrics.json").read_text(), parse_constant=pytest.fail)


def runtime(path, **inputs):
    session = unoptimized_session(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def snr(expected, actual):
    expected, actual = (np.concatenate([x.ravel() for x in xs]) for xs in (expected, actual))
    return 10 * np.log10(np.sum(expected.astype(float) ** 2) / np.sum((actual - expected) ** 2.0))


def fitted(net, x, y, loss, steps=150):
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(net(torch.from_numpy(x)), torch.from_numpy(y)).backward()
        optimizer.step()
    return net.eval()


def export(net, path, inputs, outputs=("y",)):
    """With a batch that is fixed at 1, as people mostly do."""
    example = tuple(torch.from_numpy(x[:1]) for x in inputs.values())
    names = {"input_names": list(inputs), "output_names": list(outputs)}
    free = {name: {0: "batch"} for name in (*inputs, *outputs)}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(net.eval(), example, path, **names, dynamo=False)
        torch.onnx.export(net, example, reference(path), **names, dynamic_axes=free, dynamo=False)
    return path


def reference(path):
    """The twin of an exported file in which ONNX Runtime takes any batch."""
    return path.with_suffix(".free.onnx")


def mlp(*sizes):
    torch.manual_seed(0)
    pairs = itertools.pairwise(sizes)
    layers = [layer for a, b in pairs for layer in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class SmallResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU())
        self.a = nn.Conv2d(8, 8, 3, padding=1)
        self.b = nn.Conv2d(8, 8, 3, padding=1)
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        x = self.stem(x)
        x = torch.relu(x + self.b(torch.relu(self.a(x))))
        return self.head(x.mean((2, 3)))


class LikeKeras(nn.Module):
    """Takes NHWC from 0 to 255, and ends in a softmax."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        x = (x / 255 - torch.from_numpy(MEAN)) / 0.25
        return self.net(x.permute(0, 3, 1, 2)).softmax(-1)


class Pictures:
    """Noisy stripes of four kinds, in the order of their classes, and a network that tells them."""

    def __init__(self, folder):
        random = np.random.default_rng(0)
        row, column = np.mgrid[:8, :8]
        kinds = np.stack([row % 2, column % 2, row // 2 % 2, column // 2 % 2])[..., None]
        self.arrays = {}
        for split, count in (("train", 160), ("test", 50)):
            y = np.repeat(np.arange(4), count)
            x = 110 + 35 * kinds[y] + random.normal(0, 40, (len(y), 8, 8, 3))
            self.arrays |= {f"x_{split}": x.clip(0, 255).astype(np.uint8), f"y_{split}": y}
        self.data = folder / "stripes.npz"
        np.savez(self.data, **self.arrays)
        self.x, self.y = self.normalized("x_test"), self.arrays["y_test"]
        torch.manual_seed(0)
        train = self.normalized("x_train"), self.arrays["y_train"]
        self.net = fitted(SmallResNet(), *train, nn.CrossEntropyLoss(), 60)
        self.model = export(self.net, folder / "stripes.onnx", {"x": self.x})
        self.logits = runtime(reference(self.model), x=self.x)["y"]

    def normalized(self, name):
        x = (self.arrays[name] / np.float32(255) - MEAN) / np.float32(0.25)
        return np.ascontiguousarray(x.transpose(0, 3, 1, 2))


class Sensor:
    """Six features, and two targets that are far from 0."""

    def __init__(self, folder):
        random = np.random.default_rng(1)
        x = (random.normal(size=(600, 6)) * 64).round().astype(np.float32) / 64
        y = np.stack([x[:, 0] * x[:, 1], np.abs(x[:, 2]) - x[:, 3]], 1)
        net = fitted(mlp(6, 32, 32, 32, 2), x[:500], y[:500], nn.MSELoss())
        with torch.no_grad():
            net[-1].weight *= 100
            net[-1].bias.mul_(100).add_(1000)
        y = y * 100 + 1000
        self.x_train, self.y_train, self.x, self.y = x[:500], y[:500], x[500:], y[500:]
        self.data, self.unlabelled = folder / "sensor.npz", folder / "features.npz"
        np.savez(self.data, x_train=x[:500], y_train=y[:500], x_test=self.x, y_test=self.y)
        np.savez(self.unlabelled, x_train=x[:500], x_test=self.x)
        self.model = export(net, folder / "sensor.onnx", {"x": x})
