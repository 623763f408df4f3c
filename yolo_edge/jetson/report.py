"""Saved results from several machines as one table and one chart, beside published figures."""

import csv
import json
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

from yolo_edge.errors import YoloEdgeError
from yolo_edge.files import read_text, replacing
from yolo_edge.jetson.benchmark import FORMAT, WHOLE

_NOTE = (
    "Published rows are their authors' own figures, with AP on all of COCO val2017. Compare speeds only where the "
    "timing is the same, and AP only on the same data."
)


class Row(NamedTuple):
    model: str
    machine: str
    precision: str
    fps: float
    timing: str
    ap: Optional[float]
    source: str
    watts: Optional[float] = None


def published_rows() -> List[Row]:
    lines = csv.reader(read_text(Path(__file__).with_name("published.csv")).splitlines()[1:])
    return [
        Row(model, machine, precision, float(fps), timing, float(ap) if ap else None, f"published: {source}")
        for model, machine, precision, fps, timing, ap, source in lines
    ]


def measured_rows(paths: Sequence[Path]) -> List[Row]:
    """From the JSON of yolo-bench and yolo-eval, which are paired by the checksum of what they ran."""
    timed, accuracies = [], {}
    for path in paths:
        for number, line in enumerate(read_text(path).splitlines(), 1):
            try:
                if line.strip():
                    record = json.loads(line)
                    if record["format"] > FORMAT:
                        raise YoloEdgeError(f"{path}, line {number}: this result needs a newer yolo-edge")
                    if record["kind"] == "accuracy":
                        accuracies[record["sha256"]] = float(record["ap"]), Path(record["data"]).name
                    else:
                        timed.append((_row(record), record["sha256"], record["export_sha256"]))
            except (ValueError, LookupError, TypeError):
                raise YoloEdgeError(
                    f"{path}, line {number}: not a line of yolo-bench --json or yolo-eval --json"
                ) from None
    if not timed:
        raise YoloEdgeError("these files hold no result of yolo-bench --json")
    rows = []
    for row, own, export in timed:
        ap, data = accuracies.get(own) or accuracies.get(export) or (None, None)
        note = "" if ap is None else f"; AP {'' if own in accuracies else 'of its ONNX export '}on {data}"
        rows.append(row._replace(ap=ap, source=row.source + note))
    return rows


def _row(record: Dict[str, Any]) -> Row:
    hardware, timing = record["hardware"], WHOLE if WHOLE in record["latency_ms"] else "network"
    machine = ", ".join(filter(None, [hardware["name"], hardware["power_mode"], record["backend"]]))
    model = "{} {}x{}, batch {}".format(Path(record["model"]).name.split(".")[0], *record["size"], record["batch"])
    fps = 1e3 * record["batch"] / record["latency_ms"][timing]["p50"]
    return Row(model, machine, record["precision"], fps, timing, None, "measured", record["throughput"].get("watts"))


def as_markdown(rows: Sequence[Row]) -> str:
    lines = [["Model", "Machine", "Precision", "Frames a second", "Timing", "AP", "Watts", "Source"], ["---"] * 8]
    for row in rows:
        fps, ap, watts = ("" if value is None else f"{value:.1f}" for value in (row.fps, row.ap, row.watts))
        lines.append([row.model, row.machine, row.precision.upper(), fps, row.timing, ap, watts, row.source])
    table = "\n".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in line) + " |" for line in lines
    )
    return f"{table}\n\n{_NOTE}"


def draw_chart(rows: Sequence[Row], path: Path) -> None:
    """Speed against AP, for the rows that have both."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 7), layout="constrained")
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise YoloEdgeError(f"cannot draw a chart as {path}; use .png, .svg or .pdf")
    axes = figure.subplots()
    series: Dict[str, List[Row]] = {}
    for row in rows:
        if row.ap is not None:
            series.setdefault(f"{row.machine} ({row.source.partition(';')[0]})", []).append(row)
    for number, (label, members) in enumerate(series.items()):
        fill = "none" if members[0].source.startswith("published") else "full"
        points = [row.fps for row in members], [row.ap or 0 for row in members]
        axes.plot(*points, "osD^v"[number % 5], fillstyle=fill, label=label.replace("$", r"\$"))
        for row, point in zip(members, zip(*points)):
            text = f"{row.model} {row.precision.upper()}"
            axes.annotate(
                text, point, (5, 4 - 12 * (number % 2)), textcoords="offset points", fontsize=7, parse_math=False
            )
    axes.set(
        xscale="log", xlabel="frames a second", ylabel="AP", title="Filled: measured. Hollow: published by others."
    )
    axes.margins(x=0.12)
    axes.grid(alpha=0.3, which="both")
    figure.legend(loc="outside lower center", ncols=2, fontsize=8)
    with replacing(path) as draft:
        figure.savefig(draft)
