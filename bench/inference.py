#!/usr/bin/env python3
"""Times the engine against the best of ONNX Runtime and OpenVINO, in float or int8, in turns.

Every way of running a peer is screened with a few calls, and the fastest take turns with stepgrad.
"""

import argparse
import itertools
import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from inference_models import BITS, engine_models, make_models, samples_for
from launch import STEPGRAD, cpu_name, output_of
from markdown_table import print_table
from runtimes import PEERS, Call, Samples, Way, versions, ways_for
from turns import add_turn_flags, keep_to_cores, stepgrad_commit
from workloads import WORKLOADS, with_means

# Each is a batch size and a number of threads.
SETTINGS = {"single": (1, 1), "shared": (1, 2), "batch": (128, 2)}
OURS = [f"{bits}-bit{origin}" for bits in BITS for origin in ("", " imported")]
SCREEN_SECONDS = 0.06
# So many ways take turns, if they were screened within this factor of the fastest.
FINALISTS, CLOSE = 3, 1.3
# Calls this long have two rounds at most, or they would fill the run.
LONG_CALL_MS = 300


@dataclass
class Race:
    ours: dict[str, list[float]]  # the median milliseconds of each round
    finalists: dict[Way, list[float]]
    screened: dict[Way, float]

    def ratio(self, heading: str) -> float:
        best = min(map(statistics.median, self.finalists.values()))
        return best / statistics.median(self.ours[heading])

    def cell(self, heading: str) -> str:
        if heading in OURS:
            return summary(self.ours[heading]) if heading in self.ours else ""
        if ways := [way for way in self.finalists if way.peer == heading]:
            way = min(ways, key=lambda way: statistics.median(self.finalists[way]))
            figure = summary(self.finalists[way])
        else:
            ways = [way for way in self.screened if way.peer == heading]
            way = min(ways, key=self.screened.__getitem__)
            figure = f"{self.screened[way]:.4g}"
        return f"{figure} ({way})" if str(way) else figure


def summary(times: list[float]) -> str:
    median = statistics.median(times)
    return f"{median:.4g} ±{(max(times) - min(times)) / 2 / median:.0%}"


def time_engine(model: Path, batch_size: int, threads: int, seconds: float) -> float:
    flags = ["--batch-size", batch_size, "--threads", threads, "--seconds", seconds, "--json"]
    return float(json.loads(output_of(STEPGRAD, "bench", model, *flags))["median_ms"])


def time_calls(call: Call, seconds: float) -> list[float]:
    """The milliseconds of at least one call. It returns once the peer's threads stop spinning."""
    stamps = [time.perf_counter()]
    while len(stamps) < 2 or stamps[-1] < stamps[0] + seconds:
        call()
        stamps.append(time.perf_counter())
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            break
    return [1000 * (end - start) for start, end in itertools.pairwise(stamps)]


def screen(way: Way, samples: Samples) -> float:
    """The best call, so that neither a late warm-up nor a disturbance drops a fast way."""
    # Large pieces take the same time each, so a few of them tell it.
    few = way.piece > 0 and samples[0].size > 100_000
    some = samples[: way.threads * max(way.piece, 4)] if few else samples
    call = way.load(some)
    call()
    return min(time_calls(call, SCREEN_SECONDS)) * len(samples) / len(some)


def race(name: str, folder: Path, setting: str, args: argparse.Namespace) -> Race:
    size, threads = SETTINGS[setting]
    samples = samples_for(name, size)
    screened = {way: screen(way, samples) for way in ways_for(folder, samples, threads)}
    best = min(screened.values())
    ranked = sorted(screened, key=screened.__getitem__)[:FINALISTS]
    calls = {way: way.load(samples) for way in ranked if screened[way] <= CLOSE * best}
    for call in calls.values():
        time_calls(call, args.seconds / 5)

    result = Race(defaultdict(list), defaultdict(list), screened)
    for _ in range(args.rounds if best < LONG_CALL_MS else min(args.rounds, 2)):
        for heading, model in engine_models(name, folder).items():
            result.ours[heading].append(time_engine(model, size, threads, args.seconds))
        for way, call in calls.items():
            result.finalists[way].append(statistics.median(time_calls(call, args.seconds)))
    return result


def print_races(setting: str, races: dict[str, Race]) -> None:
    size, threads = SETTINGS[setting]
    title = f"batch {size} on {threads} thread{'s' * (threads > 1)}"
    columns = [*OURS, *PEERS]
    print_table(
        [f"{title}, ms", *columns],
        [[name, *map(result.cell, columns)] for name, result in races.items()],
    )
    ratios = [
        with_means({name: one.ratio(heading) for name, one in races.items() if heading in one.ours})
        for heading in OURS
    ]
    print_table(
        [f"{title}, ratio", *OURS],
        [[row, *(f"{of[row]:.2f}" if row in of else "" for of in ratios)] for row in ratios[0]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="to time")
    add(
        "--settings",
        nargs="+",
        choices=SETTINGS,
        default=list(SETTINGS),
        help="single: batch 1 on one thread; shared: on two; batch: 128 on two",
    )
    add_turn_flags(parser, rounds=5, seconds=0.2)
    add("--keep", type=Path, help="a folder for the models, which a later run takes as they are")
    args = parser.parse_args()
    if args.seconds == 0:
        parser.error("--seconds must be positive")
    keep_to_cores(max(SETTINGS[setting][1] for setting in args.settings))

    races: dict[str, dict[str, Race]] = {setting: {} for setting in args.settings}
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.models:
            folder = (args.keep or Path(scratch)) / name
            make_models(name, folder)
            for setting in races:
                print(f"Timing {name}: {setting}", file=sys.stderr)
                races[setting][name] = race(name, folder, setting, args)

    for setting, results in races.items():
        print_races(setting, results)
    print(f"{cpu_name()}; stepgrad {stepgrad_commit()}, {versions()}.")
    print("Median ms ± half the range of the rounds; in brackets, the peer's fastest way.")
    print("A peer without a range was screened out, and shows its best call.")
    print("A ratio is the best peer's time over ours.")


if __name__ == "__main__":
    main()
