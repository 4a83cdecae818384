"""A benchmark's results, each with the measurements that it comes from."""

from collections.abc import Sequence
from dataclasses import dataclass

from markdown_table import print_table


@dataclass(frozen=True)
class Figure:
    what: str
    measured: float
    detail: str


def print_figures(figures: Sequence[Figure]) -> None:
    print_table(
        ["figure", "measured", "from"],
        [[figure.what, f"{figure.measured:.3g}", figure.detail] for figure in figures],
    )
