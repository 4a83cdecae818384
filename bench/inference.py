#!/usr/bin/env python3
"""Times the engine against ONNX Runtime's best, in turns, on the reference models."""

import argparse
import json
import logging
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime as ort  # type: ignore[import-untyped]
from numpy.typing import NDArray
from onnxruntime import quantization

from launch import ROOT, cpu_name
from markdown_table import print_table
from reference_runs import MODELS, output_of, read_test_images, train

SAMPLE = ROOT / "examples" / "mnist_sample"
BATCH_SIZES = (1, 128)
BITS = (4, 8)
THREADS = 2
Images = NDArray[np.float32]


class Calibration:
    """Batches in the form that quantize_static reads."""

    def __init__(self, name: str, images: Images) -> None:
        self.feeds: Iterator[dict[str, Images]] = ({name: x} for x in np.split(images, 4))

    def get_next(self) -> dict[str, Images] | None:
        return next(self.feeds, None)


def make_models(name: str, folder: Path, images: Images) -> None:
    """Writes BITS/model.safetensors, float.onnx and int8.onnx. Time does not depend on accuracy."""
    for bits in (*BITS, None):
        train(name, bits, SAMPLE, folder / str(bits or "float"), 10)
    exported, folded = folder / "float.onnx", folder / "folded.onnx"
    output_of("stepgrad", "export", folder / "float" / "model.safetensors", "--output", exported)
    # The preparation folds BatchNorm, which would otherwise keep convolutions in float. uint8 by
    # int8 is ONNX Runtime's fastest pair on x86.
    quantization.quant_pre_process(exported, folded, skip_symbolic_shape=True)
    quantization.quantize_static(
        folded,
        folder / "int8.onnx",
        Calibration(ort.InferenceSession(folded).get_inputs()[0].name, images),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )


def time_engine(model: Path, batch_size: int, seconds: float) -> float:
    flags = ["--batch-size", batch_size, "--threads", THREADS, "--seconds", seconds, "--json"]
    return float(json.loads(output_of("stepgrad", "bench", model, *flags))["median_ms"])


def time_ort(model: Path, images: Images, threads: int, seconds: float) -> float:
    """The session ends with the call, so that its spinning threads cannot slow the next in turn."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    source, result = session.get_inputs()[0].name, session.get_outputs()[0].name
    logits = ort.OrtValue.ortvalue_from_numpy(session.run(None, {source: images})[0])
    binding = session.io_binding()
    binding.bind_cpu_input(source, images)
    binding.bind_ortvalue_output(result, logits)

    def time_calls(duration: float) -> list[float]:
        stamps = [time.perf_counter()]
        while stamps[-1] < stamps[0] + duration:
            session.run_with_iobinding(binding)
            stamps.append(time.perf_counter())
        return list(np.diff(stamps))

    time_calls(seconds / 5)
    return 1000 * statistics.median(time_calls(seconds))


def race(folder: Path, images: Images, rounds: int, seconds: float) -> dict[str, list[float]]:
    """Each contestant's median time in each round."""
    times = defaultdict(list)
    for _ in range(rounds):
        for bits, kind in zip(BITS, ("int8", "float"), strict=True):
            model = folder / str(bits) / "model.safetensors"
            times[f"{bits}-bit"].append(time_engine(model, len(images), seconds))
            for threads in range(1, THREADS + 1):
                milliseconds = time_ort(folder / f"{kind}.onnx", images, threads, seconds)
                times[f"{kind} on {threads}"].append(milliseconds)
    return times


def summary(times: list[float]) -> str:
    median = statistics.median(times)
    return f"{median:.3g} ±{(max(times) - min(times)) / 2 / median:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each (default: 5)")
    parser.add_argument("--seconds", type=float, default=0.4, help="of a turn (default: 0.4)")
    args = parser.parse_args()
    if args.rounds < 1 or args.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")
    logging.disable(logging.WARNING)
    images = read_test_images(SAMPLE)[: max(BATCH_SIZES)]

    rows: list[list[object]] = []
    ratios: dict[int, list[float]] = {bits: [] for bits in BITS}
    for name in args.models:
        print(f"Timing {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            make_models(name, Path(scratch), images)
            for size in BATCH_SIZES:
                times = race(Path(scratch), images[:size], args.rounds, args.seconds)
                medians = {who: statistics.median(times[who]) for who in times}
                ranked = sorted(medians, key=medians.__getitem__)
                rivals = [next(who for who in ranked if kind in who) for kind in ("float", "int8")]
                for bits in BITS:
                    ratios[bits].append(
                        min(map(medians.__getitem__, rivals)) / medians[f"{bits}-bit"]
                    )
                ours = [summary(times[f"{bits}-bit"]) for bits in BITS]
                theirs = [f"{summary(times[who])} ({who.split()[-1]})" for who in rivals]
                rows.append([name, size, *ours, *theirs, *(f"{ratios[b][-1]:.2f}" for b in BITS)])

    print(f"{cpu_name()}, {THREADS} threads, ONNX Runtime {ort.__version__}")
    print("Median ms ± half the range of the rounds; in brackets, ORT's best number of threads.")
    print("A ratio is ORT's best time over ours.\n")
    means = {bits: statistics.geometric_mean(ratios[bits]) for bits in BITS}
    rows.append(["geometric mean", *[""] * 5, *(f"{means[bits]:.2f}" for bits in BITS)])
    header = ["model", "batch", "4-bit", "8-bit", "ORT float", "ORT int8"]
    print_table([*header, "4-bit ratio", "8-bit ratio"], rows)


if __name__ == "__main__":
    main()
