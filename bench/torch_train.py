"""Trains a network in PyTorch, as a worker of step_time.py."""

import argparse
import functools
import importlib
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

import made_up
from peer_worker import read_digits, serve
from torch_layer import LAYOUTS
from torch_models import MODELS
from torch_quanters import compile_quanters, prepare
from workloads import NEW, WORKLOADS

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
    args: argparse.Namespace,
    make: Callable[[], nn.Module],
    samples: Tensor,
    labels: Tensor,
    batch: int,
    threads: int,
) -> Callable[[], float]:
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    layout = LAYOUTS[args.layout]
    pixels = WORKLOADS[args.model].bytes

    def next_batch() -> tuple[Tensor, Tensor]:
        rows = torch.randint(len(labels), (batch,))
        x = samples[rows].to(torch.float32, memory_format=layout)
        return x.div_(255) if pixels else x, labels[rows]

    model = make().to(memory_format=layout)  # type: ignore[call-overload]
    if args.way != "float":
        prepare(model, next_batch()[0], args.bits, native=args.way == "native", pixels=pixels)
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
    parser.add_argument("--model", choices=WORKLOADS, required=True)
    parser.add_argument("--way", choices=WAYS, required=True)
    parser.add_argument("--layout", choices=LAYOUTS, required=True)
    parser.add_argument("--bits", type=int, required=True)
    parser.add_argument("--data", type=Path, required=True)
    args = parser.parse_args()
    # The optimizer and the compiler import these late, yet they belong to the idle process.
    compiles = args.way.startswith("compiled")
    importlib.import_module("torch._inductor.compile_fx" if compiles else "torch._dynamo")
    # The moments of unused weights decay into subnormals, which are slow on some CPUs.
    torch.set_flush_denormal(True)
    if args.model in NEW:
        # timm takes seconds to import, which the reference models are spared.
        make = importlib.import_module("torch_networks").NETWORKS[args.model]
        data = made_up.labelled(NEW[args.model], 8 * NEW[args.model].batch)
    else:
        make, data = MODELS[args.model], read_digits(args.data)
    samples, labels = map(torch.from_numpy, data)
    serve(torch.__version__, functools.partial(build, args, make, samples, labels))


if __name__ == "__main__":
    main()
