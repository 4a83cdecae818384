"""Makes the float ONNX files that quantize_accuracy.py does not find: from timm, or by training."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import timm
import torch
from torch import nn

EPOCHS, BATCH, WIDTH = 30, 50, 64


def export(net: nn.Module, example: torch.Tensor, path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            net.eval(),
            (example,),
            path,
            input_names=["x"],
            dynamic_axes={"x": {0: "batch"}},
            dynamo=False,
        )


def dscnn(classes: int) -> nn.Module:
    """The small DS-CNN of Zhang et al. 2017, for MFCC of 49 x 10."""

    def block(conv: nn.Conv2d) -> list[nn.Module]:
        return [conv, nn.BatchNorm2d(WIDTH), nn.ReLU()]

    layers = block(nn.Conv2d(1, WIDTH, (10, 4), 2, (5, 1), bias=False))
    for _ in range(4):
        layers += block(nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH, bias=False))
        layers += block(nn.Conv2d(WIDTH, WIDTH, 1, bias=False))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(WIDTH, classes))


def train_dscnn(data: Path, path: Path) -> None:
    arrays = np.load(data)
    x = torch.from_numpy(arrays["x_train"]).float().permute(0, 3, 1, 2)
    y = torch.from_numpy(arrays["y_train"]).long()
    torch.manual_seed(0)
    net = dscnn(int(y.max()) + 1)
    optimizer = torch.optim.AdamW(net.parameters(), weight_decay=0.05)
    steps = EPOCHS * -(-len(x) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for _ in range(EPOCHS):
        for rows in torch.split(torch.randperm(len(x)), BATCH):
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(net(x[rows]), y[rows]))
            optimizer.step()
            schedule.step()
    export(net, x[:1], path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--timm", metavar="NAME", help="a pretrained model for 224 x 224 pictures")
    source.add_argument("--dscnn", metavar="NPZ", type=Path, help="train a DS-CNN on these clips")
    args = parser.parse_args()
    if args.timm:
        net = timm.create_model(args.timm, pretrained=True)
        export(net, torch.zeros(1, 3, 224, 224), args.output)
    else:
        train_dscnn(args.dscnn, args.output)


if __name__ == "__main__":
    main()
