#!/usr/bin/env python3
"""Times a training step of stepgrad, PyTorch, Paddle and oneDNN's bare kernels, alternately.

Every way of running a peer is screened with a few steps. The fastest stay alive, and take turns
with stepgrad in bursts of equal time. A step is fetching a batch, forward, backward and AdamW.
"""

import argparse
import contextlib
import functools
import importlib.metadata
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import chart
from figures import print_figures
from launch import BENCH, PROGRAMS, SAMPLE, cpu_name
from markdown_table import print_table
from step_results import (
    EIGHT_BITS,
    IMPORTED,
    LEARNED,
    OUR_FLOAT,
    OURS,
    THEIR_FLOAT,
    UNROUNDED,
    Row,
    fastest,
    memory_ratio,
    print_speedups,
)
from turns import add_turn_flags, keep_to_cores, stepgrad_commit
from workers import KEEP_MEMORY, QUANTER_WARM_UP, Worker, stepgrad_command, write_twin
from workloads import NEW, WORKLOADS

BITS = 4
TORCH_WAYS = {
    "float": "float",
    "ops": "LSQ+ in tensor ops",
    "compiled": "LSQ+ under torch.compile",
    "compiled_quanters": "LSQ+ with only the quanters compiled",
    "native": "native learnable fake-quantize",
}
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stepgrad" / "inductor"
# A pool of compiler processes would still be starting up during the next bursts.
TORCH_ENV = {"TORCHINDUCTOR_CACHE_DIR": str(CACHE), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
FINALISTS = {THEIR_FLOAT: 2, LEARNED: 2, "Paddle, LSQ+": 1}
SCREEN_SECONDS = 0.4
# A variant with steps this long sits out all rounds after the second, or it would fill the run.
LONG_STEP_MS = 2000
# After so many steps the loss must have fallen.
LEARNING_STEPS = 20


@dataclass
class Variant:
    group: str
    name: str
    command: list[object]
    env: dict[str, str] = field(default_factory=dict)
    warm_up: int = 1


class Entrant:
    """A variant's worker, past its first step, and what has been measured of it."""

    def __init__(self, variant: Variant, threads: int, batch: int) -> None:
        self.variant = variant
        self.batch = batch
        env = {"OMP_NUM_THREADS": str(threads), **variant.env}
        self.worker = Worker(variant.command, threads, env)
        self.worker.burst(batch=batch)
        self.screened_ms = 0.0
        self.rounds: list[float] = []

    def screen(self) -> None:
        # The best step, so that neither a late warm-up nor a disturbance drops a fast variant.
        times = self.worker.burst(self.variant.warm_up, SCREEN_SECONDS, batch=self.batch)
        self.screened_ms = min(times)

    def take_turn(self, seconds: float) -> None:
        if len(self.rounds) < 2 or self.screened_ms < LONG_STEP_MS:
            self.rounds.append(self.worker.step_ms(seconds, batch=self.batch))

    def check_learning(self) -> None:
        """A finalist whose turns were too short to tell takes the missing steps, untimed."""
        worker = self.worker
        if self.rounds and worker.steps < LEARNING_STEPS:
            worker.burst(LEARNING_STEPS - worker.steps, batch=self.batch)
        if worker.steps >= LEARNING_STEPS and not worker.losses[-1] < worker.losses[0]:
            sys.exit(f"error: {self.variant.name} does not learn: its losses were {worker.losses}")

    def finish(self) -> Row:
        worker = self.worker
        row = Row(
            group=self.variant.group,
            name=self.variant.name,
            version=worker.about["version"],
            step_ms=statistics.median(self.rounds) if self.rounds else self.screened_ms,
            rounds_ms=self.rounds,
            peak_mb=worker.peak_mb(),
            above_idle_mb=worker.peak_mb() - worker.idle_mb,
        )
        if worker.losses:  # oneDNN's bare kernels have none.
            self.check_learning()
        worker.close()
        return row


def stepgrad_variants(model: str, scratch: Path) -> list[Variant]:
    commands = {}
    for name, bits in ((OURS, BITS), (EIGHT_BITS, 8)):
        commands[name] = stepgrad_command(model, bits)
        commands[name + UNROUNDED] = stepgrad_command(model, bits, "--no-rounded-gradients")
    if model in NEW:
        write_twin(model, scratch)
        commands[IMPORTED] = stepgrad_command(model, BITS, "--onnx", scratch / "float.onnx")
    return [
        *(Variant(name, name, words, warm_up=QUANTER_WARM_UP) for name, words in commands.items()),
        Variant(OUR_FLOAT, OUR_FLOAT, stepgrad_command(model, None)),
    ]


def peer_command(script: str, model: str) -> list[object]:
    return [sys.executable, BENCH / script, "--model", model, "--bits", BITS, "--data", SAMPLE]


def torch_variants(model: str, ways: list[str]) -> list[Variant]:
    layouts = ["contiguous"] if model == "mlp" else ["contiguous", "channels_last"]
    return [
        Variant(
            THEIR_FLOAT if way == "float" else LEARNED,
            f"PyTorch, {TORCH_WAYS[way]}, {layout}",
            [*peer_command("torch_train.py", model), "--way", way, "--layout", layout],
            TORCH_ENV | KEEP_MEMORY,
            warm_up=2 if model in NEW else 3,
        )
        for way in ways
        for layout in layouts
    ]


def paddle_variants(model: str) -> list[Variant]:
    command = peer_command("paddle_train.py", model)
    # Paddle brings an MKL of its own, which fails if NumPy's is loaded ahead of it.
    libs = Path(str(importlib.metadata.distribution("paddlepaddle").locate_file("paddle/libs")))
    bundled = [libs / name for name in ("libiomp5.so", "libmklml_intel.so")]
    env = KEEP_MEMORY | {"LD_PRELOAD": ":".join(str(path) for path in bundled if path.exists())}
    return [
        Variant("Paddle, LSQ+", f"Paddle, LSQ+, oneDNN {on}", [*command, "--onednn", on], env)
        for on in ("on", "off")
    ]


def lean_memory(variant: Variant, threads: int) -> float:
    """Memory above idle with glibc's defaults: KEEP_MEMORY buys its speed with memory."""
    with Worker(variant.command, threads, TORCH_ENV) as worker:
        worker.burst(3)
        return worker.peak_mb() - worker.idle_mb


def progress(model: str, text: str) -> None:
    print(f"{model}: {text}", file=sys.stderr)


def peer_variants(model: str, layers: list[str], args: argparse.Namespace) -> list[Variant]:
    peers = torch_variants(model, args.ways)
    if model not in NEW:
        peers += [] if args.no_paddle else paddle_variants(model)
        floor: list[object] = [PROGRAMS / "onednn_floor", *layers]
        peers.append(Variant("oneDNN alone", "oneDNN's float kernels alone", floor))
    beaten = {row["name"] for row in args.earlier.get(model, []) if not row["rounds_ms"]}
    contested = {peer.group for peer in peers if peer.name not in beaten}
    return [peer for peer in peers if peer.name not in beaten or peer.group not in contested]


def compare(model: str, variants: list[Variant], args: argparse.Namespace) -> list[Row]:
    start = functools.partial(Entrant, threads=args.threads, batch=WORKLOADS[model].batch)
    rows: dict[str, Row] = {}
    alive: list[Entrant] = []
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(args.threads) as pool:
        # Imports and tracing keep one core busy, so workers start side by side, between timings.
        for wave in itertools.batched(variants, args.threads):
            for entrant in list(pool.map(start, wave)):
                stack.enter_context(entrant.worker)
                entrant.screen()
                progress(model, f"{entrant.variant.name}: at best {entrant.screened_ms:.2f} ms")
                alive.append(entrant)
                group = entrant.variant.group
                rivals = [other for other in alive if other.variant.group == group]
                if len(rivals) > FINALISTS.get(group, 1):
                    slowest = max(rivals, key=lambda other: other.screened_ms)
                    alive.remove(slowest)
                    rows[slowest.variant.name] = slowest.finish()

        for number in range(args.rounds):
            progress(model, f"round {number + 1} of {args.rounds}")
            for entrant in reversed(alive) if number % 2 else alive:
                entrant.take_turn(args.seconds)
        rows |= {entrant.variant.name: entrant.finish() for entrant in alive}

        if model == "resnet20":
            learned = [variant for variant in variants if variant.group == LEARNED]
            learned.sort(key=lambda variant: rows[variant.name]["above_idle_mb"])
            rows[learned[0].name]["lean_mb"] = lean_memory(learned[0], args.threads)
    return [rows[variant.name] for variant in variants]


def print_rows(model: str, rows: list[Row]) -> None:
    ours = fastest(rows, OURS)["step_ms"]
    print_table(
        [
            f"{model}, batch {WORKLOADS[model].batch}",
            "step, ms",
            "range, ms",
            "time against 4 bits",
            "peak, MB",
            "above idle, MB",
        ],
        [
            [
                row["name"],
                f"{row['step_ms']:.2f}",
                f"{min(row['rounds_ms']):.2f} to {max(row['rounds_ms']):.2f}"
                if row["rounds_ms"]
                else "screened out",
                f"{row['step_ms'] / ours:.2f}",
                f"{row['peak_mb']:.0f}",
                f"{row['above_idle_mb']:.0f}",
            ]
            for row in rows
        ],
    )


def fill_compiler_cache(args: argparse.Namespace) -> None:
    ways = [way for way in args.ways if way.startswith("compiled")]
    for model in args.models:
        batch = WORKLOADS[model].batch
        for variant in torch_variants(model, ways):
            progress(model, f"compiling {variant.name}")
            with Entrant(variant, args.threads, batch).worker as worker:
                worker.burst(batch=batch)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    learned = [way for way in TORCH_WAYS if way != "float"]
    add = parser.add_argument
    add("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="to time")
    add("--ways", nargs="+", choices=learned, default=learned, help="of PyTorch's learned steps")
    add("--no-paddle", action="store_true", help="leave out Paddle, the slowest to measure")
    add("--finalists-of", type=Path, help="a step_time.json, whose screened-out ways are left out")
    add_turn_flags(parser, rounds=5, seconds=0.4)
    add("--threads", type=int, default=min(2, len(os.sched_getaffinity(0))), help="to use")
    add("--out", type=Path, default=Path("out"), help="for step_time.json and step_time.svg")
    add("--warm-only", action="store_true", help=f"only fill torch.compile's cache in {CACHE}")
    args = parser.parse_args()
    args.earlier = {}
    if args.finalists_of:
        try:
            args.earlier = json.loads(args.finalists_of.read_text())["models"]
        except (OSError, ValueError, KeyError, TypeError):
            parser.error(f"{args.finalists_of} holds no results of step_time")
        if args.finalists_of.resolve() == (args.out / "step_time.json").resolve():
            parser.error("the results would replace --finalists-of; choose another --out")
    args.ways = ["float", *dict.fromkeys(args.ways)]
    return args


def main() -> None:
    args = parse_arguments()
    keep_to_cores(args.threads)
    if args.warm_only:
        fill_compiler_cache(args)
        return

    args.out.mkdir(parents=True, exist_ok=True)
    layers = json.loads(subprocess.check_output([sys.executable, BENCH / "torch_shapes.py"]))
    models: dict[str, list[Row]] = {}
    versions: dict[str, str] = {}
    for model in args.models:
        with tempfile.TemporaryDirectory() as scratch:
            variants = stepgrad_variants(model, Path(scratch))
            variants += peer_variants(model, layers.get(model, []), args)
            models[model] = compare(model, variants, args)
        print_rows(model, models[model])
        # Written after each model, so that a run cut short keeps what it has measured.
        versions |= {
            row["group"].replace(",", " ").split()[0]: row["version"] for row in models[model]
        }
        versions["stepgrad"] += f" ({stepgrad_commit()})"
        results = {
            "cpu": cpu_name(),
            "threads": args.threads,
            "versions": versions,
            "models": models,
        }
        (args.out / "step_time.json").write_text(json.dumps(results, indent=1) + "\n")
        chart.draw(args.out / "step_time.json", args.out / "step_time.svg")

    print_speedups(models)
    if "resnet20" in models:
        print_figures([memory_ratio(models["resnet20"])])
    named = ", ".join(f"{name} {version}" for name, version in versions.items())
    print(f"{cpu_name()}, {args.threads} threads; {named}.")
    print(f"Median and range of the medians of {args.rounds} bursts of {args.seconds} s.")
    print(f"A variant whose step takes {LONG_STEP_MS} ms or more has two bursts at most.")
    print("A variant that was screened out shows its best step.")


if __name__ == "__main__":
    main()
