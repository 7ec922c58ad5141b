"""Keeps a benchmark's samples in build/, and prints them as a table."""

import json
import statistics
import threading
from pathlib import Path

BUILD = Path(__file__).parents[1] / "build"


def summary(samples: list[float]) -> str:
    return f"{statistics.median(samples):.3g} ({max(samples):.3g}, n={len(samples)})" if samples else "-"


class Figures:
    """A later run replaces the rows that it measures, and keeps the others."""

    def __init__(self, name: str) -> None:
        BUILD.mkdir(exist_ok=True)
        self._file = BUILD / f"{name}.json"
        self.rows: dict[str, dict[str, list[float]]] = json.loads(self._file.read_text()) if self._file.exists() else {}
        self._measured: set[tuple[str, str]] = set()
        self._lock = threading.Lock()

    def add(self, row: str, side: str, sample: float) -> None:
        with self._lock:
            sides = self.rows.setdefault(row, {})
            sides[side] = [*sides[side], sample] if (row, side) in self._measured else [sample]
            self._measured.add((row, side))
            self._file.write_text(json.dumps(self.rows, indent=1))
            print(f"{row}, {side}: {sample:.4g}", flush=True)

    def print(self) -> None:
        others = sorted({side for sides in self.rows.values() for side in sides} - {"ours", "baseline"})
        print("| Case | Ours: median (worst) | Baseline | Baseline / ours |", *(f"{side} |" for side in others))
        print("|---" * (4 + len(others)) + "|")
        for row, sides in self.rows.items():
            ours, baseline = sides.get("ours", []), sides.get("baseline", [])
            is_comparable = ours and baseline and statistics.median(ours)
            ratio = f"{statistics.median(baseline) / statistics.median(ours):.3g}" if is_comparable else "-"
            print(
                f"| {row} | {summary(ours)} | {summary(baseline)} | {ratio} |",
                *(f"{summary(sides.get(side, []))} |" for side in others),
            )
