"""Saved results from several machines as one table and one chart, beside published figures."""

import collections
import csv
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

from yolo_edge.base import tables
from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.files import replacing
from yolo_edge.base.outputs import marked, require_replaceable
from yolo_edge.jetson.saved_results import Scored, Timed, read_results

_NOTE = (
    "Published rows are their authors' own figures, with AP on all of COCO val2017. Compare speeds only where the "
    "timing is the same, and AP only on the same data."
)

_CHART_MARK = "drawn by yolo-edge"
_WITH_METADATA = (".png", ".svg", ".svgz", ".pdf", ".ps", ".eps")


class Row(NamedTuple):
    model: str
    machine: str
    precision: str
    fps: Optional[float]
    timing: str
    ap: Optional[float]
    source: str
    watts: Optional[float] = None
    marks: Tuple[str, ...] = ()  # each way in which its AP is not the plain one


def published_rows() -> List[Row]:
    lines = csv.reader(Path(__file__).with_name("published.csv").read_text(encoding="utf-8").splitlines()[1:])
    return [
        Row(model, machine, precision, float(fps), timing, float(ap) if ap else None, f"published: {source}")
        for model, machine, precision, fps, timing, ap, source in lines
    ]


def measured_rows(paths: Sequence[Path]) -> List[Row]:
    """From the JSON of yolo-bench and yolo-eval, which are paired by the checksum of what they ran."""
    timed, scored = read_results(paths)
    if not timed:
        raise YoloEdgeError("these files hold no result of yolo-bench --json")
    lookalikes = collections.Counter((run.title, run.machine, run.precision) for run in timed)
    rows: List[Row] = []
    for run in timed:
        repeated = lookalikes[run.title, run.machine, run.precision] > 1
        source = f"measured; {run.origin}" if repeated else "measured"
        row = Row(run.title, run.machine, run.precision, run.fps, run.timing, None, source, run.watts)
        scores = _scores_of(run, scored)
        if all(score.augmented for score in scores):
            rows.append(row)
        rows += [_with_score(row, score, score.sha256 == run.sha256) for score in scores]
    return rows


def _scores_of(run: Timed, scored: Sequence[Scored]) -> List[Scored]:
    """One for each dataset and way of measuring, the plain ones first."""
    matching = [score for score in scored if score.sha256 in (run.sha256, run.export_sha256)]
    # Exports that differ only in their descriptions share a checksum, so the name counts too. Then the latest wins.
    ranked = sorted(matching, key=lambda score: (score.sha256 == run.sha256, score.name == run.name))
    best: Dict[Any, Scored] = {(score.data, score.images, score.marks): score for score in ranked}
    return sorted(best.values(), key=lambda score: (score.augmented, score.marks, score.data))


def _with_score(row: Row, score: Scored, own: bool) -> Row:
    data = "/".join(Path(score.data).parts[-2:]) or score.data
    note = f"AP {'' if own else 'of its ONNX export '}on {data} (images: {score.images}, classes: {score.classes})"
    row = row._replace(ap=score.ap, marks=score.marks, source=f"{row.source}; {note}")
    # Augmentation runs the network three times, so the speed that was measured is not its speed.
    return row._replace(fps=None, timing="", watts=None) if score.augmented else row


def _marked(text: str, row: Row) -> str:
    return f"{text} ({', '.join(row.marks)})" if row.marks else text


def as_markdown(rows: Sequence[Row]) -> str:
    titles = ["Model", "Machine", "Precision", "Frames a second", "Timing", "AP", "Watts", "Source"]
    return f"{tables.markdown(titles, [_cells(row) for row in rows])}\n\n{_NOTE}"


def _cells(row: Row) -> List[str]:
    fps, ap, watts = ("" if value is None else f"{value:.1f}" for value in (row.fps, row.ap, row.watts))
    return [row.model, row.machine, row.precision.upper(), fps, row.timing, _marked(ap, row), watts, row.source]


def draw_chart(rows: Sequence[Row], path: Path) -> None:
    """Speed against AP, for the rows that have both."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 7), layout="constrained")
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise YoloEdgeError(f"cannot draw a chart as {path}; use .png, .svg or .pdf")
    require_replaceable(path, marked("an earlier chart", _CHART_MARK.encode()))
    axes = figure.subplots()
    series: Dict[str, List[Row]] = {}
    for row in rows:
        if row.ap is not None and row.fps is not None:
            series.setdefault(f"{row.machine} ({row.source.partition(';')[0]})", []).append(row)
    for number, (label, members) in enumerate(series.items()):
        fill = "none" if members[0].source.startswith("published") else "full"
        points = [row.fps or 0 for row in members], [row.ap or 0 for row in members]
        axes.plot(*points, "osD^v"[number % 5], fillstyle=fill, label=label.replace("$", r"\$"))
        for row, point in zip(members, zip(*points)):
            text = _marked(f"{row.model} {row.precision.upper()}", row)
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
        if path.suffix.lower() in _WITH_METADATA:
            figure.savefig(draft, metadata={"Creator": _CHART_MARK})
        else:
            figure.savefig(draft)
            draft.write_bytes(draft.read_bytes() + f"\n% {_CHART_MARK}\n".encode())  # past where decoders stop
