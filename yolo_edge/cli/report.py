"""yolo-report"""

import argparse
import logging
from pathlib import Path
from typing import Optional, Sequence

from yolo_edge.base import console
from yolo_edge.jetson.report import as_markdown, draw_chart, measured_rows, published_rows

log = logging.getLogger(__name__)


def main(argv: Optional[Sequence[str]] = None) -> None:
    parser = console.make_parser("yolo-report", "Merge saved results into a Markdown table, beside published figures.")
    parser.add_argument("results", nargs="+", type=Path, metavar="file", help="from yolo-bench or yolo-eval --json")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw speed against AP, as .png, .svg or .pdf")
    console.run(parser, _report, argv)


def _report(args: argparse.Namespace) -> None:
    measured = measured_rows(args.results)
    rows = measured + published_rows()
    if args.chart:
        draw_chart(rows, args.chart)
        if any(row.ap is None for row in measured):
            log.warning("results with no AP are not in the chart; add the files of yolo-eval --json")
    console.say(as_markdown(rows))
