"""Draws accuracy against the bytes of the weights as an SVG chart, with a panel for each model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from svg import INK, PEER, STRONG, document, text

WIDTH, HEIGHT, LEFT, TOP, GAP = 300, 190, 44, 72, 64


@dataclass(frozen=True)
class Curves:
    """Each point is the bytes and the accuracy in percent."""

    in_float: float
    uniform: Sequence[tuple[float, float]]
    chosen: Sequence[tuple[float, float]]


def panel(model: str, curves: Curves, left: int) -> list[str]:
    sizes = [size for size, _ in (*curves.uniform, *curves.chosen)]
    scores = [score for _, score in (*curves.uniform, *curves.chosen)]
    highest = max(*scores, curves.in_float)
    tick = 2 if highest - min(scores) < 12 else 10
    low, high = tick * math.floor(min(scores) / tick), tick * (math.floor(highest / tick) + 1)

    def x_of(size: float) -> float:
        return left + 12 + (WIDTH - 24) * (size - min(sizes)) / (max(sizes) - min(sizes))

    def y_of(score: float) -> float:
        return TOP + HEIGHT * (high - score) / (high - low)

    def level(score: float, style: str) -> str:
        return f'<path d="M{left} {y_of(score):.1f}h{WIDTH}" stroke="{INK}" {style}/>'

    parts = [text(left, TOP - 12, model, 'font-weight="600" font-size="13"')]
    for score in range(low, high + 1, tick):
        parts.append(level(score, 'stroke-opacity="0.2"'))
        parts.append(text(left - 6, y_of(score) + 4, f"{score}%", 'text-anchor="end"'))
    parts.append(level(curves.in_float, 'stroke-dasharray="4 3"'))
    parts.append(text(left + 2, y_of(curves.in_float) - 4, "float"))
    for bits, (size, _) in enumerate(curves.uniform, 2):
        for line, words in enumerate((f"{size / 1000:.0f} kB", f"{bits} bits"), 1):
            parts.append(text(x_of(size), TOP + HEIGHT + 16 * line, words, 'text-anchor="middle"'))
    for points, colour in ((curves.uniform, PEER), (curves.chosen, STRONG)):
        places = [(f"{x_of(size):.1f}", f"{y_of(score):.1f}") for size, score in points]
        path = " ".join(f"{x},{y}" for x, y in places)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"/>' for x, y in places]
    return parts


def draw(models: Mapping[str, Curves]) -> str:
    width, height = len(models) * (WIDTH + GAP), TOP + HEIGHT + 44
    title = "Accuracy against the bytes of the weights, without training"
    parts = [
        text(8, 36, "\N{BLACK CIRCLE} --max-bytes", f'fill="{STRONG}"'),
        text(120, 36, "\N{BLACK CIRCLE} --weight-bits", f'fill="{PEER}"'),
    ]
    for index, (model, curves) in enumerate(models.items()):
        parts += panel(model, curves, LEFT + index * (WIDTH + GAP))
    return document(title, width, height, parts)
