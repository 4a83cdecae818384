"""The rows of step_time.json, and the targets that they are held to."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

from targets import Target
from workers import CONVOLUTIONAL, MODELS

OURS = "stepgrad, 4 bits"
LEARNED = "PyTorch, learned steps"


class Row(TypedDict):
    group: str
    name: str
    version: str
    step_ms: float
    rounds_ms: list[float]  # the median of each burst; empty if the variant was screened out
    peak_mb: float  # resident, in units of 10^6 bytes
    above_idle_mb: float
    lean_mb: NotRequired[float]  # above idle, when glibc hands freed memory back


def fastest(rows: Sequence[Row], group: str) -> Row:
    finalists = (row for row in rows if row["group"] == group and row["rounds_ms"])
    return min(finalists, key=lambda row: row["step_ms"])


def memory_target(rows: Sequence[Row]) -> Target:
    def leanest(group: str) -> float:
        members = [row for row in rows if row["group"] == group]
        return min(min(row["above_idle_mb"], row.get("lean_mb", row["peak_mb"])) for row in members)

    ours, theirs = leanest(OURS), leanest(LEARNED)
    what = "resnet20: memory above idle against PyTorch's leanest with learned steps"
    detail = f"{ours:.0f} and {theirs:.0f} MB; its float: {leanest('PyTorch, float'):.0f} MB"
    return Target(what, ours / theirs, "at most", 0.5, detail)


def targets_of(models: Mapping[str, Sequence[Row]]) -> list[Target]:
    def speedup(model: str, peer: str, ours: str = OURS) -> float:
        return fastest(models[model], peer)["step_ms"] / fastest(models[model], ours)["step_ms"]

    def of_4_bits(model: str, peer: str) -> tuple[str, float]:
        return f"{model}: speed at 4 bits against {peer}", speedup(model, peer)

    def at_8_bits(model: str, peer: str) -> str:
        return f"8 bits: {speedup(model, peer, 'stepgrad, 8 bits'):.3g}"

    targets = [Target(*of_4_bits(m, LEARNED), "at least", 2, at_8_bits(m, LEARNED)) for m in models]
    if set(models) == set(MODELS):
        four, eight = (
            statistics.geometric_mean(speedup(model, LEARNED, ours) for model in models)
            for ours in (OURS, "stepgrad, 8 bits")
        )
        targets.append(Target("their geometric mean", four, "at least", 3, f"8 bits: {eight:.3g}"))
    for peer, names in (("PyTorch, float", MODELS), ("stepgrad, float", CONVOLUTIONAL)):
        targets += [
            Target(*of_4_bits(m, peer), "above", 1, at_8_bits(m, peer))
            for m in models
            if m in names
        ]
    for model in models:
        ratio = speedup(model, "PyTorch, float", "stepgrad, float")
        targets.append(Target(f"{model}: speed in float against PyTorch's", ratio, "at least", 1.3))
    if "resnet20" in models:
        targets.append(memory_target(models["resnet20"]))
    return targets
