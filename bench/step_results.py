"""The rows of step_time.json, and the ratios between them."""

from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

from figures import Figure
from markdown_table import print_table
from workloads import with_means

OURS = "stepgrad, 4 bits"
EIGHT_BITS = "stepgrad, 8 bits"
OUR_FLOAT = "stepgrad, float"
IMPORTED = "stepgrad, 4 bits, imported"
UNROUNDED = ", gradients not rounded"  # follows the name of a group
LEARNED = "PyTorch, learned steps"
THEIR_FLOAT = "PyTorch, float"
COMPARISONS = {
    "4 bits against PyTorch with learned steps": (OURS, LEARNED),
    "4 bits against PyTorch in float": (OURS, THEIR_FLOAT),
    "8 bits against PyTorch with learned steps": (EIGHT_BITS, LEARNED),
    "imported against written in C++": (IMPORTED, OURS),
    "4 bits against our float": (OURS, OUR_FLOAT),
    "our float against PyTorch's": (OUR_FLOAT, THEIR_FLOAT),
}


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
    detail = f"{ours:.0f} and {theirs:.0f} MB; its float: {leanest(THEIR_FLOAT):.0f} MB"
    return Figure(what, ours / theirs, detail)


def speedups(models: Mapping[str, Sequence[Row]], ours: str, peer: str) -> dict[str, float]:
    """How many times as fast one group is as another, for the models that have it, with means."""
    return with_means(
        {
            model: fastest(rows, peer)["step_ms"] / fastest(rows, ours)["step_ms"]
            for model, rows in models.items()
            if any(row["group"] == ours for row in rows)
        }
    )


def print_speedups(models: Mapping[str, Sequence[Row]]) -> None:
    columns: dict[str, dict[str, str]] = {}
    for heading, (ours, peer) in COMPARISONS.items():
        unrounded = speedups(models, ours + UNROUNDED, peer)
        columns[heading] = {
            row: f"{ratio:.2f} ({unrounded[row]:.2f})" if row in unrounded else f"{ratio:.2f}"
            for row, ratio in speedups(models, ours, peer).items()
        }
    print_table(
        ["times as fast (without RoundedGradients)", *columns],
        [
            [row, *(cells.get(row, "") for cells in columns.values())]
            for row in next(iter(columns.values()))
        ],
    )
