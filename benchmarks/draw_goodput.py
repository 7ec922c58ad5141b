"""Draws docs/goodput.svg from the steps that benchmarks.memory left in build/."""

import json

from benchmarks.draw_recovery import text
from benchmarks.figures import BUILD, Figures
from benchmarks.memory import KILL_AT, RUN_SECONDS

SIDES = {
    "ours": ("recoverFrom: Memory", "#1f77b4"),
    "baseline": ("The default", "#e08214"),
    "plain pods": ("Plain pods", "#888888"),
}
LEFT, TOP, WIDTH, HEIGHT = 60, 40, 560, 240


def progress(steps: list[tuple[float, int]], *, is_replayed: bool) -> list[tuple[float, int]]:
    """The step that training stands at, each second. A replay prints steps that the state already holds."""
    points, standing, left = [], 0, iter(steps)
    upcoming = next(left, None)
    for second in range(RUN_SECONDS + 1):
        while upcoming and upcoming[0] <= second:
            standing, upcoming = max(standing, upcoming[1]) if is_replayed else upcoming[1], next(left, None)
        points.append((second, standing))
    return points


def draw(lines: dict[str, list[tuple[float, int]]], goodputs: dict[str, list[float]]) -> str:
    most, bottom = max(step for line in lines.values() for _, step in line), TOP + HEIGHT

    def x_of(seconds: float) -> float:
        return LEFT + WIDTH * seconds / RUN_SECONDS

    def y_of(step: float) -> int:
        return round(bottom - HEIGHT * step / most)

    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(10, 20, "Steps of an unchanged Keras script. A worker is killed at each dashed line."),
        f'<path d="M{LEFT} {TOP}V{bottom}h{WIDTH}" fill="none" stroke="#444444"/>',
        *(f'<path d="M{x_of(at):.0f} {TOP}V{bottom}" stroke="#cc6666" stroke-dasharray="3 4"/>' for at in KILL_AT),
        *(text(x_of(at), bottom + 16, f"{at // 60} min", "middle") for at in range(0, RUN_SECONDS + 1, 120)),
        *(text(LEFT - 6, y_of(step) + 4, f"{step:,}", "end") for step in range(0, most, 2000)),
    ]
    label_y = 0
    for side in sorted(lines, key=lambda each: -lines[each][-1][1]):
        name, colour = SIDES[side]
        points = " ".join(f"{x_of(at):.0f},{y_of(step)}" for at, step in lines[side])
        label_y = max(y_of(lines[side][-1][1]) + 4, label_y + 16)
        parts += [
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>',
            f'<g fill="{colour}">{text(LEFT + WIDTH + 8, label_y, f"{name}: {goodputs[side][0]:.0%}")}</g>',
        ]
    style = f'width="830" height="{bottom + 28}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {style}>', *parts, "</svg>\n"])


if __name__ == "__main__":
    goodput = Figures("memory").rows["fit: goodput"]
    traces = {side: json.loads((BUILD / f"goodput-{side}.json").read_text())["steps"] for side in goodput}
    curves = {side: progress(steps, is_replayed=side == "ours") for side, steps in traces.items()}
    (BUILD.parent / "docs/goodput.svg").write_text(draw(curves, goodput))
