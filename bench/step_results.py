"""The rows of step_time.json, and the ratios between them."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

from figures import Figure
from workers import MODELS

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


def memory_ratio(rows: Sequence[Row]) -> Figure:
    def leanest(group: str) -> float:
        members = [row for row in rows if row["group"] == group]
        return min(min(row["above_idle_mb"], row.get("lean_mb", row["peak_mb"])) for row in members)

    ours, theirs = leanest(OURS), leanest(LEARNED)
    what = "resnet20: memory above idle against PyTorch's leanest with learned steps"
    detail = f"{ours:.0f} and {theirs:.0f} MB; its float: {leanest('PyTorch, float'):.0f} MB"
    return Figure(what, ours / theirs, detail)


def ratios_of(models: Mapping[str, Sequence[Row]]) -> list[Figure]:
    def speedup(model: str, peer: str, ours: str = OURS) -> float:
        return fastest(models[model], peer)["step_ms"] / fastest(models[model], ours)["step_ms"]

    def against(model: str, peer: str) -> Figure:
        detail = f"8 bits: {speedup(model, peer, 'stepgrad, 8 bits'):.3g}"
        return Figure(f"{model}: speed at 4 bits against {peer}", speedup(model, peer), detail)

    ratios = [against(model, LEARNED) for model in models]
    if set(models) == set(MODELS):
        four, eight = (
            statistics.geometric_mean(speedup(model, LEARNED, ours) for model in models)
            for ours in (OURS, "stepgrad, 8 bits")
        )
        ratios.append(Figure("their geometric mean", four, f"8 bits: {eight:.3g}"))
    for peer in ("PyTorch, float", "stepgrad, float"):
        ratios += [against(model, peer) for model in models]
    for model in models:
        ratio = speedup(model, "PyTorch, float", "stepgrad, float")
        ratios.append(Figure(f"{model}: speed in float against PyTorch's", ratio))
    if "resnet20" in models:
        ratios.append(memory_ratio(models["resnet20"]))
    return ratios
