"""Runs one float convolution forward and backward in PyTorch, as a worker of layer_sweep.py."""

import argparse
from collections.abc import Callable

import torch
from torch import nn

from peer_worker import serve

LAYOUTS = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layout", choices=LAYOUTS, required=True)
    layout = LAYOUTS[parser.parse_args().layout]

    def build(batch: int, threads: int, *geometry: int) -> Callable[[], float]:
        inputs, outputs, image, height, width, stride, groups = geometry
        torch.set_num_threads(threads)
        padding = (height // 2, width // 2)
        # With channels last, PyTorch's strided 1x1 kernel corrupts the heap unless the channels
        # fill its vectors. Such a layer picks its pixels first.
        ragged = layout == torch.channels_last and (inputs % 16 or outputs % 16)
        picked = stride if ragged and (height, width) == (1, 1) else 1
        kernel = (height, width)
        conv = nn.Conv2d(inputs, outputs, kernel, stride // picked, padding, 1, groups, bias=False)
        conv.to(memory_format=layout)  # type: ignore[call-overload]
        x = torch.randn(batch, inputs, image, image).to(memory_format=layout).requires_grad_()

        def forward() -> torch.Tensor:
            y: torch.Tensor = conv(x if picked == 1 else x[:, :, ::picked, ::picked])
            return y

        upstream = torch.randn_like(forward())

        def step() -> float:
            torch.autograd.grad(forward(), (x, conv.weight), upstream)
            return 0

        return step

    serve(torch.__version__, build)


if __name__ == "__main__":
    main()
