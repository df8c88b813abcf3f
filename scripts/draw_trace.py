#!/usr/bin/env python3
"""Draws a file from `facegen --trace` as a picture, with a row for each thread and stream.

python3 scripts/draw_trace.py trace.json timeline.png --chunks 8
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Patch

STAGE_COLOURS = {
    "read": "#999999",
    "broadcast": "#a6761d",
    "load": "#666666",
    "scatter": "#f0e442",
    "upload": "#e69f00",
    "download": "#d55e00",
    "send": "#e7a9cb",
    "gather": "#cc79a7",
    "write": "#009e73",
}
LAYER_COLOURS = ("#0072b2", "#56b4e9")
ROW_ORDER = ("main", "upload", "compute", "download", "send", "gather", "writer")


@dataclass(frozen=True)
class Span:
    rank: int
    row: str
    name: str
    begin_ms: float
    end_ms: float
    position: int | None

    @property
    def colour(self) -> str | None:
        """None for what is not drawn, such as a thread's waiting."""
        words = self.name.split()
        return LAYER_COLOURS[int(words[1]) % 2] if words[0] == "layer" else STAGE_COLOURS.get(words[0])


def read_spans(path: Path) -> list[Span]:
    events = json.loads(path.read_text())["traceEvents"]
    rows = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    spans = [
        Span(
            event["pid"],
            rows[event["tid"]],
            event["name"],
            event["ts"] / 1000,
            (event["ts"] + event["dur"]) / 1000,
            event.get("args", {}).get("position"),
        )
        for event in events
        if event["ph"] == "X"
    ]
    return [span for span in spans if span.colour]


def find_window(spans: list[Span], chunks: int | None) -> tuple[float, float]:
    """The whole trace, or the time in which its middle chunks are computed."""
    if chunks:
        spans = [span for span in spans if span.name.startswith("layer")]
        positions = sorted({span.position or 0 for span in spans})
        first = max(0, (len(positions) - chunks) // 2)
        spans = [span for span in spans if span.position in positions[first : first + chunks]]
    if not spans:
        raise SystemExit("the trace holds nothing to draw")
    return min(span.begin_ms for span in spans), max(span.end_ms for span in spans)


def row_order(row: tuple[int, str]) -> tuple[int, int, int]:
    words = row[1].split()
    stage = ROW_ORDER.index(words[-1]) if words[-1] in ROW_ORDER else 0
    device = int(words[1]) if words[0] == "device" else -1 if stage == 0 else 1 << 16
    return row[0], device, stage


def draw(spans: list[Span], begin: float, end: float) -> Figure:
    spans = [span for span in spans if span.end_ms >= begin and span.begin_ms <= end]
    rows = sorted({(span.rank, span.row) for span in spans}, key=row_order)
    figure = Figure(figsize=(10, 1.3 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for height, row in enumerate(rows):
        own = [span for span in spans if (span.rank, span.row) == row]
        bars = [(span.begin_ms - begin, span.end_ms - span.begin_ms) for span in own]
        colours = [str(span.colour) for span in own]
        axes.broken_barh(bars, (height - 0.4, 0.8), facecolors=colours, edgecolors=colours, linewidth=0.3)
    axes.set_yticks(range(len(rows)), [f"rank {rank}: {name}" for rank, name in rows])
    axes.set(xlim=(0, end - begin), ylim=(len(rows) - 0.5, -0.5), xlabel="milliseconds")
    used = {span.colour for span in spans}
    legend = {"even layers": LAYER_COLOURS[0], "odd layers": LAYER_COLOURS[1]} | STAGE_COLOURS
    handles = [Patch(color=colour, label=name) for name, colour in legend.items() if colour in used]
    figure.legend(handles=handles, loc="outside upper center", ncols=min(8, len(handles)), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("picture", type=Path, help=".png, .svg or .pdf")
    parser.add_argument("--chunks", type=int, help="draw only so many chunks from the middle of the run")
    arguments = parser.parse_args()
    spans = read_spans(arguments.trace)
    draw(spans, *find_window(spans, arguments.chunks)).savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
