"""Measured figures against the bounds that they are meant to keep."""

import operator
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from markdown_table import print_table

RELATIONS = {
    "at least": operator.ge,
    "above": operator.gt,
    "at most": operator.le,
    "exactly": operator.eq,
}


@dataclass(frozen=True)
class Target:
    what: str
    measured: float
    relation: Literal["at least", "above", "at most", "exactly"]
    bound: float
    detail: str = ""

    def met(self) -> bool:
        return bool(RELATIONS[self.relation](self.measured, self.bound))

    def as_json(self) -> dict[str, object]:
        return {**asdict(self), "met": self.met()}


def print_targets(targets: Sequence[Target]) -> None:
    print_table(
        ["figure", "measured", "from", "target", "verdict"],
        [
            [
                target.what,
                f"{target.measured:.3g}",
                target.detail,
                f"{target.relation} {target.bound:g}",
                "met" if target.met() else "missed",
            ]
            for target in targets
        ],
    )
