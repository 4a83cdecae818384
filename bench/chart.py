"""Draws the results of step_time.py as an SVG chart, with a panel for each model."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path

from step_results import EIGHT_BITS, LEARNED, OUR_FLOAT, OURS, THEIR_FLOAT, Row, fastest
from svg import PEER, SOFT, STRONG, document, text
from workloads import WORKLOADS

BARS = {
    OURS: STRONG,
    EIGHT_BITS: SOFT,
    OUR_FLOAT: SOFT,
    THEIR_FLOAT: PEER,
    LEARNED: PEER,
    "Paddle, LSQ+": PEER,
    "oneDNN alone": "none",
}
LABELS, PANEL, LONGEST, LINE, HEADER = 160, 290, 220, 19, 50
COLUMNS = 2


def groups_of(rows: Sequence[Row]) -> list[str]:
    return [group for group in BARS if any(row["group"] == group for row in rows)]


def panel(model: str, rows: Sequence[Row], lines: Sequence[str], x: int, y: int) -> list[str]:
    times = {group: fastest(rows, group)["step_ms"] for group in groups_of(rows)}
    # Paddle's bar would flatten all others, so beyond this it is drawn broken.
    most = 1.25 * max(ms for group, ms in times.items() if group != "Paddle, LSQ+")
    heading = f"{model}, batch {WORKLOADS[model].batch}"
    parts = [text(x, y + 12, heading, 'font-weight="600" font-size="13"')]
    for line, group in enumerate(lines, 1):
        top = y + line * LINE
        bold = 'font-weight="600"' if group == OURS else ""
        if x == LABELS:
            parts.append(text(x - 8, top + 11, group, f'text-anchor="end" {bold}'.strip()))
        if group not in times:
            continue
        ms = times[group]
        length = LONGEST * min(ms / most, 1)
        paint = f'fill="{BARS[group]}"' + (f' stroke="{PEER}"' if BARS[group] == "none" else "")
        pieces = (
            [(0, length)] if ms <= most else [(0, length - 20), (length - 16, 4), (length - 8, 8)]
        )
        parts += [
            f'<rect x="{x + start:.0f}" y="{top}" width="{width:.1f}" height="13" {paint}/>'
            for start, width in pieces
        ]
        figure = f"{ms:.{2 if ms < 10 else 1 if ms < 100 else 0}f}"
        parts.append(text(x + length + 6, top + 11, figure, bold))
    return parts


def draw(source: Path, target: Path) -> None:
    results = json.loads(source.read_text())
    models: dict[str, list[Row]] = results["models"]
    panels = []
    width, height = LABELS + COLUMNS * PANEL, HEADER
    for abreast in itertools.batched(models, COLUMNS):
        lines = groups_of([row for model in abreast for row in models[model]])
        for across, model in enumerate(abreast):
            panels += panel(model, models[model], lines, LABELS + across * PANEL, height)
        height += (len(lines) + 1) * LINE + 12
    title = "Milliseconds per training step (shorter is faster)"
    setting = f"{results['cpu']}, {results['threads']} threads"
    subtitle = text(8, 36, f"{setting}; each peer in its fastest way")
    target.write_text(document(title, width, height, [subtitle, *panels]))
