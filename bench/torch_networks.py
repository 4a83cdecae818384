"""The twins in PyTorch of the networks in networks/. As a program, it writes one to a folder."""

import argparse
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file
from torch import nn

import float_models
import made_up
from workloads import NEW

NETWORKS: dict[str, Callable[[], nn.Module]] = {
    # By default the last BatchNorm of each block starts at 0, which would switch the block off.
    "resnet18": lambda: timm.create_model("resnet18", zero_init_last=False),
    "mobilenet_v2": lambda: timm.create_model("mobilenetv2_100"),
    "mobilenet_v3": lambda: timm.create_model("mobilenetv3_small_100"),
    "dscnn": lambda: float_models.dscnn(12),
}


def write(name: str, folder: Path) -> nn.Module:
    """Writes weights.safetensors and float.onnx, with random weights and the data's statistics."""
    torch.manual_seed(0)
    net = NETWORKS[name]()
    x = torch.from_numpy(made_up.inputs(NEW[name], NEW[name].batch))
    torch.optim.swa_utils.update_bn([x], net)
    save_file(net.state_dict(), folder / "weights.safetensors")
    float_models.export(net, x[:1], folder / "float.onnx")
    return net


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=NETWORKS)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    write(args.name, args.folder)
