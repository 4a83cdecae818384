"""Learned-step quanters in PyTorch, written to be as fast there as they can be.

LSQ's gradient factor g is left out: AdamW is indifferent to it, and it would cost extra ops.
"""

import torch
from torch import Tensor, nn


def round_through(x: Tensor) -> Tensor:
    """Rounds, with the gradient of the identity."""
    return x + (x.round() - x).detach()


class ActivationQuanter(nn.Module):
    """Unsigned LSQ+ with a learned step and zero point, which `start` sets from a batch."""

    def __init__(self, bits: int, *, native: bool) -> None:
        super().__init__()
        self.high = 2**bits - 1
        self.native = native
        self.step = nn.Parameter(torch.ones(1))
        self.zero_point = nn.Parameter(torch.zeros(1))

    def start(self, x: Tensor) -> None:
        low, high = x.min().clamp(max=0), x.max().clamp(min=0)
        self.step.data.copy_((high - low) / self.high)
        self.zero_point.data.copy_(-low / self.step)

    def forward(self, x: Tensor) -> Tensor:
        if self.native:
            return torch._fake_quantize_learnable_per_tensor_affine(
                x, self.step, self.zero_point, 0, self.high
            )
        zero = round_through(self.zero_point)
        return (round_through((x / self.step + zero).clamp(0, self.high)) - zero) * self.step


class WeightQuanter(nn.Module):
    """Signed LSQ with a learned step for each output channel."""

    def __init__(self, weight: Tensor, bits: int, *, native: bool) -> None:
        super().__init__()
        self.high = (1 << (bits - 1)) - 1
        self.low = -self.high - 1
        self.native = native
        std, mean = torch.std_mean(weight.detach().flatten(1), dim=1)
        self.step = nn.Parameter((mean.abs() + 3 * std) / -self.low)
        self.zero_point = torch.zeros(len(weight))

    def forward(self, weight: Tensor) -> Tensor:
        if self.native:
            return torch._fake_quantize_learnable_per_channel_affine(
                weight, self.step, self.zero_point, 0, self.low, self.high
            )
        step = self.step.view([-1] + [1] * (weight.dim() - 1))
        return round_through((weight / step).clamp(self.low, self.high)) * step


class Quanted(nn.Module):
    """A Conv2d or Linear with its input and its weight quantized."""

    def __init__(self, layer: nn.Conv2d | nn.Linear, bits: int, *, native: bool) -> None:
        super().__init__()
        self.layer = layer
        self.input_quanter = ActivationQuanter(bits, native=native)
        self.weight_quanter = WeightQuanter(layer.weight, bits, native=native)

    def forward(self, x: Tensor) -> Tensor:
        x, weight = self.input_quanter(x), self.weight_quanter(self.layer.weight)
        if isinstance(self.layer, nn.Conv2d):
            conv = self.layer
            return nn.functional.conv2d(
                x, weight, conv.bias, conv.stride, conv.padding, conv.dilation, conv.groups
            )
        return nn.functional.linear(x, weight, self.layer.bias)


def compile_quanters(model: nn.Module) -> None:
    """Compiles only the quanters, so that pooling and BatchNorm keep their hand-written kernels."""
    # Each shape needs a kernel of its own; past the limit, the rest would run uncompiled.
    torch._dynamo.config.recompile_limit = 256
    for module in model.modules():
        if isinstance(module, ActivationQuanter | WeightQuanter):
            module.compile(fullgraph=True, dynamic=False)


def prepare(model: nn.Module, batch: Tensor, bits: int, *, native: bool, pixels: bool) -> None:
    """Quantizes every Conv2d and Linear, the first and last at 8 bits, and starts the steps.

    Pixels lie on a grid of 8 bits already, so they get no quanter and need no gradient.
    """
    layers = [(n, m) for n, m in model.named_modules() if isinstance(m, nn.Conv2d | nn.Linear)]
    hooks = []
    for index, (name, layer) in enumerate(layers):
        quanted = Quanted(layer, 8 if index in (0, len(layers) - 1) else bits, native=native)
        model.set_submodule(name, quanted)
        if pixels and index == 0:
            quanted.set_submodule("input_quanter", nn.Identity())
            continue
        hooks.append(quanted.input_quanter.register_forward_pre_hook(lambda q, x: q.start(*x)))
    with torch.no_grad():
        model(batch)
    for hook in hooks:
        hook.remove()
