"""Prints each reference model's convolutions and products as JSON, for onednn_floor."""

import json

import torch
from torch import Tensor, nn

from torch_models import MODELS


def layers_of(model: nn.Module) -> list[str]:
    """`INPUTS OUTPUTS IMAGE KERNEL STRIDE GROUPS` of each, in the order in which they run."""
    layers = []

    def note(m: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if isinstance(m, nn.Linear):
            layers.append(f"{m.in_features} {m.out_features} 1 0 1 1")
        elif isinstance(m, nn.Conv2d):
            geometry = f"{inputs[0].shape[-1]} {m.kernel_size[0]} {m.stride[0]} {m.groups}"
            layers.append(f"{m.in_channels} {m.out_channels} {geometry}")

    for module in model.modules():
        module.register_forward_pre_hook(note)
    model.eval()(torch.zeros(1, 1, 28, 28))
    return layers


if __name__ == "__main__":
    print(json.dumps({name: layers_of(make()) for name, make in MODELS.items()}))
