"""yolo-doctor"""

import argparse
from typing import Optional, Sequence

from yolo_edge.cli import common
from yolo_edge.errors import YoloEdgeError
from yolo_edge.jetson.doctor import diagnose


def main(argv: Optional[Sequence[str]] = None) -> None:
    parser = common.make_parser("yolo-doctor", "Name this machine's stack, and the fix for each usual fault.")
    common.run(parser, _doctor, argv)


def _doctor(_: argparse.Namespace) -> None:
    facts, faults, can_detect = diagnose()
    for name, text in facts:
        common.say(f"{name:14}{text}")
    for fault, fix in faults:
        common.say(f"\nproblem: {fault}\n    fix: {fix}")
    if not can_detect:
        raise YoloEdgeError("no model can run here until the problems above are fixed")
