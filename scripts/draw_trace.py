#!/usr/bin/env python3
"""Draws a file from `facegen --trace` as a picture, with a row for each thread and stream.

The picture shows the job from the broadcast on. With --chunks, a second panel enlarges its middle:

python3 scripts/draw_trace.py trace.json timeline.png --chunks 8
"""

import argparse
import itertools
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

STAGE_COLOURS = {
    "read": "#999999",
    "broadcast": "#a6761d",
    "load": "#555555",
    "scatter": "#f0e442",
    "upload": "#e69f00",
    "encode": "#b2df8a",
    "download": "#d55e00",
    "send": "#e7a9cb",
    "gather": "#cc79a7",
    "write": "#009e73",
    "commit": "#00543d",
}
LAYER_COLOURS = ("#0072b2", "#56b4e9", "#332288", "#88ccee", "#6a51a3", "#9e9ac8", "#08306b", "#4292c6")
ROW_ORDER = ("main", "upload", "compute", "encode", "download", "send", "gather", "writer")
TIMER = "elapsed time"
WIDTH_INCHES = 11
CHARACTERS_ACROSS = 170  # of a bar's label, on the whole time axis

Window = tuple[float, float]


@dataclass(frozen=True)
class Span:
    rank: int
    row: str
    name: str
    begin_ms: float
    end_ms: float
    position: int | None

    @property
    def is_layer(self) -> bool:
        return self.name.startswith("layer ")

    @property
    def stage(self) -> str:
        return self.name.split()[0]


def read_spans(path: Path) -> list[Span]:
    events = json.loads(path.read_text())["traceEvents"]
    rows = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    return [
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


def choose_legend(spans: list[Span]) -> dict[str, tuple[str, str]]:
    """The label and colour of each name that is drawn. Too many layers for a colour each get their kind's."""
    layers = sorted({span.name for span in spans if span.is_layer}, key=lambda name: int(name.split()[1]))
    labels = layers if len(layers) <= len(LAYER_COLOURS) else [name.split(maxsplit=2)[2] for name in layers]
    colours = dict(zip(dict.fromkeys(labels), itertools.cycle(LAYER_COLOURS)))
    legend = {name: (label, colours[label]) for name, label in zip(layers, labels, strict=True)}
    for stage, colour in STAGE_COLOURS.items():
        legend |= {span.name: (stage, colour) for span in spans if span.stage == stage}
    return legend


def whole_job(spans: list[Span]) -> Window:
    begin = min(span.begin_ms for span in spans if span.stage in ("broadcast", "load") or span.is_layer)
    return begin, max(span.end_ms for span in spans)


def middle_chunks(spans: list[Span], chunks: int) -> Window:
    layers = [span for span in spans if span.is_layer]
    starts = sorted({(span.position or 0, span.rank) for span in layers})
    first = max(0, (len(starts) - chunks) // 2)
    chosen = set(starts[first : first + chunks])
    layers = [span for span in layers if (span.position or 0, span.rank) in chosen]
    return min(span.begin_ms for span in layers), max(span.end_ms for span in layers)


def row_order(row: tuple[int, str]) -> tuple[int, int, int]:
    words = row[1].split()
    stage = ROW_ORDER.index(words[-1]) if words[-1] in ROW_ORDER else 0
    device = int(words[1]) if words[0] == "device" else -1 if stage == 0 else 1 << 16
    return row[0], device, stage


def rows_in(spans: list[Span], window: Window) -> dict[tuple[int, str], list[Span]]:
    rows = defaultdict(list)
    for span in spans:
        if span.end_ms >= window[0] and span.begin_ms <= window[1]:
            rows[span.rank, span.row].append(span)
    return {row: rows[row] for row in sorted(rows, key=row_order)}


def label_bars(axes: Axes, spans: list[Span], height: int, window: Window) -> None:
    """Writes its name into each bar that is long enough."""
    for span in spans:
        begin, end = max(span.begin_ms, window[0]), min(span.end_ms, window[1])
        text = span.name.removeprefix("layer ")
        if end - begin > (len(text) + 1) * (window[1] - window[0]) / CHARACTERS_ACROSS:
            axes.text((begin + end) / 2, height, text, ha="center", va="center", size=7, color="white")


def draw_panel(axes: Axes, spans: list[Span], legend: dict[str, tuple[str, str]], window: Window) -> None:
    rows = rows_in(spans, window)
    for height, own in enumerate(rows.values()):
        bars = [(span.begin_ms, span.end_ms - span.begin_ms) for span in own]
        colours = [legend[span.name][1] for span in own]
        # The edges keep even a gather through shared memory visible, which takes next to no time.
        axes.broken_barh(bars, (height - 0.4, 0.8), facecolors=colours, edgecolors=colours, linewidth=0.5)
        label_bars(axes, own, height, window)
    axes.set_yticks(range(len(rows)), [f"rank {rank}: {name}" for rank, name in rows])
    axes.set(xlim=window, ylim=(len(rows) - 0.5, -0.5))


def mark_timer(axes: Axes, timer: Span) -> None:
    for moment in (timer.begin_ms, timer.end_ms):
        axes.axvline(moment, color="black", linestyle="--", linewidth=1.2, clip_on=False)
    seconds = (timer.end_ms - timer.begin_ms) / 1000
    axes.set_title(
        f"Between the dashed lines: the course's Elapsed time, {seconds:.4f} s", loc="left", size=10
    )


def draw(spans: list[Span], chunks: int | None) -> Figure:
    legend = choose_legend(spans)
    drawn = [span for span in spans if span.name in legend]
    windows = [whole_job(drawn)] + ([middle_chunks(drawn, chunks)] if chunks else [])
    heights = [0.7 + 0.25 * len(rows_in(drawn, window)) for window in windows]
    figure = Figure(figsize=(WIDTH_INCHES, 0.8 + sum(heights)), layout="constrained")
    panels = figure.subplots(len(windows), height_ratios=heights, squeeze=False)[:, 0]
    for axes, window in zip(panels, windows, strict=True):
        draw_panel(axes, drawn, legend, window)
    for span in spans:
        if span.name == TIMER:
            mark_timer(panels[0], span)
    if chunks:
        panels[1].set_title("The middle of the run", loc="left", size=10)
    panels[-1].set_xlabel("milliseconds since the job began")
    handles = [Patch(color=colour, label=label) for label, colour in dict.fromkeys(legend.values())]
    figure.legend(handles=handles, loc="outside upper center", ncols=8, frameon=False, fontsize=9)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("picture", type=Path, help=".png, .svg or .pdf")
    parser.add_argument("--chunks", type=int, help="also enlarge so many chunks from the middle of the run")
    arguments = parser.parse_args()
    if arguments.chunks is not None and arguments.chunks < 1:
        parser.error("--chunks must be 1 or more")
    spans = read_spans(arguments.trace)
    if not any(span.is_layer for span in spans):
        raise SystemExit("the trace holds nothing to draw")
    draw(spans, arguments.chunks).savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
