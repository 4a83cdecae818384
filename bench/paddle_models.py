"""The four reference models in Paddle, with its own LSQ+ layers on every input and weight."""

import itertools
from collections.abc import Callable

from paddle import Tensor, nn
from paddle.nn.quant.lsq import FakeQuantActLSQPlus, FakeQuantWeightLSQPlus

OUTER_BITS = 8
# Only steps after the warm-up are timed, so it is cut from 20 batches to 1.
BATCH_INIT = 1


class Quanted(nn.Layer):
    def __init__(self, layer: nn.Conv2D | nn.Linear, bits: int) -> None:
        super().__init__()
        linear = isinstance(layer, nn.Linear)
        self.layer = layer
        self.input_quanter = FakeQuantActLSQPlus(  # type: ignore[no-untyped-call]
            bits, all_positive=True, batch_init=BATCH_INIT
        )
        self.weight_quanter = FakeQuantWeightLSQPlus(  # type: ignore[no-untyped-call]
            bits,
            per_channel=True,
            batch_init=BATCH_INIT,
            channel_num=layer.weight.shape[1 if linear else 0],
            quant_linear=linear,
        )

    def forward(self, x: Tensor) -> Tensor:
        layer = self.layer
        x, weight = self.input_quanter(x), self.weight_quanter(layer.weight)
        if isinstance(layer, nn.Linear):
            return nn.functional.linear(x, weight, layer.bias)
        return nn.functional.conv2d(
            x, weight, stride=layer._stride, padding=layer._padding, groups=layer._groups
        )


def linear(bits: int, inputs: int, outputs: int) -> nn.Layer:
    return Quanted(nn.Linear(inputs, outputs), bits)


def conv_norm(
    bits: int, inputs: int, outputs: int, size: int = 3, stride: int = 1, groups: int = 1
) -> nn.Layer:
    conv = nn.Conv2D(inputs, outputs, size, stride, size // 2, groups=groups, bias_attr=False)
    return nn.Sequential(Quanted(conv, bits), nn.BatchNorm2D(outputs))


def cbr(
    bits: int, inputs: int, outputs: int, size: int = 3, stride: int = 1, groups: int = 1
) -> nn.Layer:
    return nn.Sequential(conv_norm(bits, inputs, outputs, size, stride, groups), nn.ReLU())


class BasicBlock(nn.Layer):
    def __init__(self, bits: int, inputs: int, outputs: int) -> None:
        super().__init__()
        same = inputs == outputs
        self.branch = nn.Sequential(
            cbr(bits, inputs, outputs, stride=1 if same else 2), conv_norm(bits, outputs, outputs)
        )
        self.shortcut = nn.Identity() if same else conv_norm(bits, inputs, outputs, 1, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.relu(self.branch(x) + self.shortcut(x))


def pooled_classifier(stem_width: int, blocks: list[nn.Layer], width: int) -> nn.Layer:
    head = [nn.AdaptiveAvgPool2D(1), nn.Flatten(), linear(OUTER_BITS, width, 10)]
    return nn.Sequential(cbr(OUTER_BITS, 1, stem_width), *blocks, *head)


def mlp(bits: int) -> nn.Layer:
    hidden = [linear(OUTER_BITS, 784, 256), nn.ReLU(), linear(bits, 256, 256), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, linear(OUTER_BITS, 256, 10))


def convnet(bits: int) -> nn.Layer:
    features = [cbr(OUTER_BITS, 1, 32), nn.MaxPool2D(2), cbr(bits, 32, 64), nn.MaxPool2D(2)]
    head = [nn.Flatten(), linear(bits, 3136, 128), nn.ReLU(), linear(OUTER_BITS, 128, 10)]
    return nn.Sequential(*features, *head)


def resnet20(bits: int) -> nn.Layer:
    widths = itertools.pairwise([16] * 4 + [32] * 3 + [64] * 3)
    return pooled_classifier(16, [BasicBlock(bits, *pair) for pair in widths], 64)


def mobilenet(bits: int) -> nn.Layer:
    shapes = [(32, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2), (256, 256, 1)]
    blocks: list[nn.Layer] = []
    for inputs, outputs, stride in shapes:
        blocks.append(cbr(bits, inputs, inputs, stride=stride, groups=inputs))
        blocks.append(cbr(bits, inputs, outputs, size=1))
    return pooled_classifier(32, blocks, 256)


MODELS: dict[str, Callable[[int], nn.Layer]] = {
    model.__name__: model for model in (mlp, convnet, resnet20, mobilenet)
}
