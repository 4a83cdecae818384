"""The colours, the text and the frame of the benchmarks' charts."""

from collections.abc import Sequence
from html import escape

# Middle tones on no background, which read on light and dark pages alike.
INK, STRONG, SOFT, PEER = "#767e89", "#2f81f7", "#79b0f5", "#98a0aa"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style and " "}{style}>{escape(words)}</text>'


def document(title: str, width: int, height: int, parts: Sequence[str]) -> str:
    """A whole file, with the title above the parts."""
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="system-ui, sans-serif" font-size="12" '
        f'fill="{INK}" role="img"><title>{title}</title>'
    )
    heading = text(8, 18, title, 'font-weight="600" font-size="15"')
    return "\n".join([opening, heading, *parts, "</svg>\n"])
