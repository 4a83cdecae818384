"""The four reference models in PyTorch, with the parameter names of their C++ twins."""

import itertools
from collections import OrderedDict
from collections.abc import Callable

from torch import Tensor, nn


def named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def conv(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, groups=groups, bias=False)


def cbr(inputs: int, outputs: int, size: int = 3, stride: int = 1, groups: int = 1) -> nn.Module:
    return named(
        conv=conv(inputs, outputs, size, stride, groups),
        norm=nn.BatchNorm2d(outputs),
        relu=nn.ReLU(inplace=True),
    )


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.conv1 = conv(inputs, outputs, 3, stride)
        self.norm1 = nn.BatchNorm2d(outputs)
        self.conv2 = conv(outputs, outputs, 3)
        self.norm2 = nn.BatchNorm2d(outputs)
        self.shortcut: nn.Module = nn.Identity()
        if inputs != outputs:
            self.shortcut = named(
                conv=conv(inputs, outputs, 1, stride), norm=nn.BatchNorm2d(outputs)
            )

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.norm2(self.conv2(self.norm1(self.conv1(x)).relu_()))
        return y.add_(self.shortcut(x)).relu_()


def pooled_classifier(stem_width: int, blocks: list[nn.Module], width: int) -> nn.Module:
    return named(
        stem=cbr(1, stem_width),
        blocks=nn.Sequential(*blocks),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        head=nn.Linear(width, 10),
    )


def mlp() -> nn.Module:
    return named(
        flatten=nn.Flatten(),
        fc1=nn.Linear(784, 256),
        relu1=nn.ReLU(inplace=True),
        fc2=nn.Linear(256, 256),
        relu2=nn.ReLU(inplace=True),
        fc3=nn.Linear(256, 10),
    )


def convnet() -> nn.Module:
    return named(
        block1=cbr(1, 32),
        pool1=nn.MaxPool2d(2),
        block2=cbr(32, 64),
        pool2=nn.MaxPool2d(2),
        flatten=nn.Flatten(),
        fc1=nn.Linear(3136, 128),
        relu=nn.ReLU(inplace=True),
        fc2=nn.Linear(128, 10),
    )


def resnet20() -> nn.Module:
    widths = [16] * 4 + [32] * 3 + [64] * 3
    return pooled_classifier(16, [BasicBlock(*pair) for pair in itertools.pairwise(widths)], 64)


def mobilenet() -> nn.Module:
    shapes = [(32, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2), (256, 256, 1)]
    blocks: list[nn.Module] = [
        named(
            depthwise=cbr(inputs, inputs, stride=stride, groups=inputs),
            pointwise=cbr(inputs, outputs, size=1),
        )
        for inputs, outputs, stride in shapes
    ]
    return pooled_classifier(32, blocks, 256)


MODELS: dict[str, Callable[[], nn.Module]] = {
    model.__name__: model for model in (mlp, convnet, resnet20, mobilenet)
}
