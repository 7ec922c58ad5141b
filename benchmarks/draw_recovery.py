"""Draws docs/recovery.svg from the samples that benchmarks.recovery left in build/."""

import math
import statistics
from html import escape

from benchmarks.figures import BUILD, Figures

ROWS = (
    "Pod deleted, spare ready",
    "Pod killed, spare ready",
    "Pod deleted, no spare",
    "Fifth crash in a row",
    "Node cut off, spare ready",
)
SIDES = {"ours": ("eagerfleet", "#1f77b4"), "baseline": ("StatefulSet", "#999999")}
LEFT, DECADE, ROW_HEIGHT, LIMIT = 190, 100, 44, 400


def x_of(seconds: float) -> float:
    return LEFT + DECADE * math.log10(max(seconds, 0.011) / 0.01)


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def draw(rows: dict[str, dict[str, list[float]]]) -> str:
    bottom = 36 + ROW_HEIGHT * len(ROWS)
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(10, 20, "Median time from a fault to the next op on that slot (log scale)"),
    ]
    for power in range(-2, 3):
        x = LEFT + DECADE * (power + 2)
        parts += [f'<path d="M{x} 32V{bottom}" stroke="#dddddd"/>', text(x, bottom + 16, f"{10**power:g} s", "middle")]
    for number, row in enumerate(ROWS):
        top = 38 + ROW_HEIGHT * number
        parts.append(text(LEFT - 8, top + 20, row, "end"))
        for y, (side, (name, colour)) in zip((top, top + 17), SIDES.items(), strict=True):
            seconds = statistics.median(rows[row][side])
            label = (
                f"{name}: not in {LIMIT} s"
                if seconds >= LIMIT - 1
                else f"{name}: {seconds:.{2 if seconds < 10 else 0}f} s"
            )
            parts += [
                f'<rect x="{LEFT}" y="{y}" width="{x_of(seconds) - LEFT:.0f}" height="15" fill="{colour}"/>',
                text(x_of(seconds) + 6, y + 12, label),
            ]
    style = f'width="830" height="{bottom + 26}" font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {style}>'
    return "\n".join([head, *parts, "</svg>\n"])


if __name__ == "__main__":
    (BUILD.parent / "docs/recovery.svg").write_text(draw(Figures("recovery").rows))
