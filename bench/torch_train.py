"""Times the training step of a reference model in PyTorch, and writes it to metrics.json."""

import argparse
import gzip
import json
import statistics
import time
from pathlib import Path

import torch
from torch import Tensor, nn

from torch_models import MODELS
from torch_quanters import compile_quanters, prepare

WAYS = ("float", "ops", "compiled", "compiled_quanters", "native")
BATCH_SIZE = 128
# These pay for compilation and for oneDNN's kernels, and are not timed.
WARM_UP_STEPS = 5


def read_idx(path: Path, header_bytes: int) -> Tensor:
    data = bytearray(gzip.decompress(path.read_bytes()))
    return torch.frombuffer(data, dtype=torch.uint8, offset=header_bytes)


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


def train(args: argparse.Namespace) -> dict[str, float]:
    images = read_idx(args.data / "train-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)
    labels = read_idx(args.data / "train-labels-idx1-ubyte.gz", 8).long()
    layout = torch.channels_last if args.layout == "channels_last" else torch.contiguous_format

    def next_batch() -> tuple[Tensor, Tensor]:
        rows = torch.randint(len(labels), (BATCH_SIZE,))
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
    seconds, losses = [], []
    for _ in range(WARM_UP_STEPS + args.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = loss_of(*next_batch())
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    if not losses[-1] < losses[0]:
        raise SystemExit(f"error: the loss went from {losses[0]} to {losses[-1]}: no fair peer")
    return {"step_ms": 1000 * statistics.median(seconds[WARM_UP_STEPS:]), "loss": losses[-1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, required=True)
    parser.add_argument("--way", choices=WAYS, required=True)
    parser.add_argument("--layout", choices=["contiguous", "channels_last"], required=True)
    for name in ("--bits", "--steps", "--threads"):
        parser.add_argument(name, type=int, required=True)
    for name in ("--data", "--out"):
        parser.add_argument(name, type=Path, required=True)
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(args.threads)
    (args.out / "metrics.json").write_text(json.dumps(train(args)))


if __name__ == "__main__":
    main()
