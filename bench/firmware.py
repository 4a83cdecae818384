#!/usr/bin/env python3
"""Checks generated C against the engine on whole test sets, and measures it on emulated cores."""

import argparse
import ctypes
import json
import re
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from idx_files import read_test_images
from launch import MNIST_QAT, ROOT, STEPGRAD, output_of, run_trainer
from markdown_table import print_table
from pretrained import NETWORKS, Folders, add_folder_flags, checked_folders
from pretrained_inputs import Array, splits

MODELS = ("dscnn", "resnet8", "convnet", "mobilenet_v1", "mobilenet_v3")
WIDTHS = ("8/8", "4/8", "4/4", "2/2")  # of weights and activations
CORES = ("m4", "m0")
# CMSIS-NN's int8 kernels at commit 99f736a with -Ofast, in the same emulator: millions of
# instructions on the M4 and the M0, and kB of flash and of RAM.
PEER = {
    "dscnn": (7.68, 28.9, 48.2, 16.7),
    "resnet8": (29.7, 97.5, 95.8, 52.0),
    "convnet": (9.76, 31.9, 436, 33.1),
}


@dataclass(frozen=True)
class Cost:
    millions: float  # of instructions
    flash_kb: float
    ram_kb: float


def costs(out: Path, data: Path) -> dict[str, Cost]:
    table = output_of(
        ROOT / "run", "firmware", out / "model.safetensors", "--data", data, "--out", out
    )
    rows = re.findall(r"^cortex-(m\d) +\d+ +(\d+) +(\d+) +(\d+)", table, re.MULTILINE)
    return {
        core: Cost(int(count) / 1e6, int(flash) / 1e3, int(ram) / 1e3)
        for core, count, flash, ram in rows
    }


def check_on_host(out: Path, inputs: Array) -> None:
    """Exits unless out/model.c gives the engine's bits and classes for all the inputs."""
    np.save(out / "inputs.npy", inputs)
    output_of(
        STEPGRAD,
        "run",
        out / "model.safetensors",
        "--input",
        out / "inputs.npy",
        "--output",
        out / "engine.npy",
    )
    (out / "inputs.npy").unlink()
    expected = np.load(out / "engine.npy").reshape(len(inputs), -1)
    output_of("cc", "-std=c99", "-O2", "-shared", "-fPIC", out / "model.c", "-o", out / "model.so")
    library = ctypes.CDLL(str(out / "model.so"))

    def call(name: str, *arrays: Array) -> int:
        return int(library[f"model_{name}"](*(ctypes.c_void_p(a.ctypes.data) for a in arrays)))

    arena = np.empty(inspected(out)["c"]["arena_bytes"] // 8, np.uint64)
    codes = np.empty(inputs[0].size, np.uint8)
    sums, output = np.empty_like(expected[0], np.int32), np.empty_like(expected[0])
    for index, (sample, wanted) in enumerate(zip(inputs, expected, strict=True)):
        call("encode", np.ascontiguousarray(sample), codes)
        call("run", codes, sums, arena)
        call("decode", sums, output)
        if output.tobytes() != wanted.tobytes() or call("classify", sums) != wanted.argmax():
            sys.exit(f"error: sample {index} of {out.name} differs from the engine")


def inspected(out: Path) -> Any:
    return json.loads(output_of(STEPGRAD, "inspect", out / "model.safetensors", "--json"))


def measure(folders: Folders, name: str, bits: str) -> tuple[float, int, dict[str, Cost]]:
    """The accuracy, the samples that were checked on the host, and the cost on each core."""
    weight_bits, act_bits = bits.split("/")
    out = folders.made / f"{name}-w{weight_bits}a{act_bits}"
    widths = ["--weight-bits", weight_bits, "--act-bits", act_bits]
    if name == "convnet":
        data = folders.data / "mnist"
        run = run_trainer([MNIST_QAT, "--data", data, *widths], out=out)
        inputs = read_test_images(data)
    else:
        data, run = folders.data_of(name), folders.quantize(name, *widths, out=out)
        inputs = splits(data, NETWORKS[name], inspected(out)["inputs"][0]["shape"])[1]
    on_cores = costs(out, data)
    check_on_host(out, inputs)
    return run.metrics["accuracy"], len(inputs), on_cores


def networks(folders: Folders, names: list[str]) -> None:
    rows, ratios = [], []
    for bits in WIDTHS:
        speedups = []
        for name in names:
            accuracy, samples, on = measure(folders, name, bits)
            m4, m0 = (on[core] for core in CORES)
            figures = (m4.millions, m0.millions, m4.flash_kb, m4.ram_kb)
            cells = (f"{x:.{3 if x < 100 else 4}g}" for x in figures)
            rows.append([name, bits, samples, f"{accuracy:.1f}", *cells])
            if name in PEER and bits in ("8/8", "4/4"):
                peer_m4, peer_m0, flash, ram = PEER[name]
                speedups.append((peer_m4 / m4.millions, peer_m0 / m0.millions))
                shares = (f"{share:.0%}" for share in (m4.flash_kb / flash, m4.ram_kb / ram))
                ratios.append([name, bits, *(f"{x:.2f}" for x in speedups[-1]), *shares])
        if speedups:
            means = (statistics.geometric_mean(column) for column in zip(*speedups, strict=True))
            ratios.append(["geometric mean", bits, *(f"{x:.2f}" for x in means), "", ""])
    sizes = ["flash, kB", "RAM, kB"]
    print_table(["model", "bits", "samples", "accuracy, %", "M4", "M0", *sizes], rows)
    print_table(["against CMSIS-NN", "bits", "M4, times fewer", "M0", "flash", "RAM"], ratios)


def tiny(folders: Folders) -> None:
    rows, data = [], folders.data / "mnist"
    for seed in (0, 1, 2):
        out = folders.made / f"tiny-{seed}"
        flags = ["--model", "tiny", "--augment", "affine", "--epochs", 30, "--seed", seed]
        run = run_trainer([MNIST_QAT, "--data", data, *flags], out=out)
        on = costs(out, data).values()
        check_on_host(out, read_test_images(data))
        sizes = (round(1000 * max(c.flash_kb for c in on)), round(1000 * max(c.ram_kb for c in on)))
        rows.append(
            [seed, f"{run.metrics['accuracy']:.2f}", *(f"{c.millions:.2f}" for c in on), *sizes]
        )
    print_table(["tiny, seed", "accuracy, %", "M0", "M4", "flash, bytes", "RAM, bytes"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_folder_flags(parser)
    parser.add_argument("--only", nargs="+", choices=(*MODELS, "tiny"), default=(*MODELS, "tiny"))
    args = parser.parse_args()
    data, models = checked_folders(parser, args)
    print("Millions of instructions for one sample, in an emulator; RAM includes the stack\n")
    with tempfile.TemporaryDirectory() as made:
        folders = Folders(data, models, Path(made))
        if names := [name for name in MODELS if name in args.only]:
            networks(folders, names)
        if "tiny" in args.only:
            tiny(folders)


if __name__ == "__main__":
    main()
