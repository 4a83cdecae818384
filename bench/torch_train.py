"""Trains a reference model in PyTorch, as a worker of step_time.py."""

import argparse
import functools
import importlib
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from peer_worker import read_digits, serve
from torch_models import MODELS
from torch_quanters import compile_quanters, prepare

WAYS = ("float", "ops", "compiled", "compiled_quanters", "native")


def make_optimizer(model: nn.Module) -> torch.optim.Optimizer:
    parameters = list(model.named_parameters())
    weights = [p for name, p in parameters if "quanter" not in name]
    steps = [p for name, p in parameters if "quanter" in name]
    # Steps move additively here, so it takes a low rate to keep the 8-bit ones positive.
    groups: list[dict[str, object]] = [
        {"params": weights},
        {"params": steps, "lr": 1e-6, "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, lr=1e-3, fused=True)


def build(
    args: argparse.Namespace, images: Tensor, labels: Tensor, batch: int, threads: int
) -> Callable[[], float]:
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    layout = torch.channels_last if args.layout == "channels_last" else torch.contiguous_format

    def next_batch() -> tuple[Tensor, Tensor]:
        rows = torch.randint(len(labels), (batch,))
        return images[rows].to(torch.float32, memory_format=layout).div_(255), labels[rows]

    model = MODELS[args.model]().to(memory_format=layout)  # type: ignore[call-overload]
    if args.way != "float":
        prepare(model, next_batch()[0], args.bits, native=args.way == "native")
    if args.way == "compiled_quanters":
        compile_quanters(model)
    optimizer = make_optimizer(model)

    def eager_loss(x: Tensor, y: Tensor) -> Tensor:
        return nn.functional.cross_entropy(model(x), y)

    loss_of = torch.compile(eager_loss, fullgraph=True) if args.way == "compiled" else eager_loss

    def step() -> float:
        optimizer.zero_grad()
        loss = loss_of(*next_batch())
        torch.autograd.backward(loss)
        optimizer.step()
        return float(loss.item())

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, required=True)
    parser.add_argument("--way", choices=WAYS, required=True)
    parser.add_argument("--layout", choices=["contiguous", "channels_last"], required=True)
    parser.add_argument("--bits", type=int, required=True)
    parser.add_argument("--data", type=Path, required=True)
    args = parser.parse_args()
    # The optimizer and the compiler import these late, yet they belong to the idle process.
    compiles = args.way.startswith("compiled")
    importlib.import_module("torch._inductor.compile_fx" if compiles else "torch._dynamo")
    # The moments of unused weights decay into subnormals, which are slow on some CPUs.
    torch.set_flush_denormal(True)
    images, labels = map(torch.from_numpy, read_digits(args.data))
    serve(torch.__version__, functools.partial(build, args, images, labels))


if __name__ == "__main__":
    main()
