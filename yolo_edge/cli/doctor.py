"""yolo-doctor"""

import argparse
import logging
from typing import TYPE_CHECKING, List, Optional, Sequence

from yolo_edge.base import console
from yolo_edge.base.errors import YoloEdgeError

if TYPE_CHECKING:
    from yolo_edge.jetson.doctor import Abilities


def main(argv: Optional[Sequence[str]] = None) -> None:
    parser = console.make_parser("yolo-doctor", "Name this machine's stack, and the fix for each usual fault.")
    explanation = "also check the CUDA kernels, build and run a small engine, and try the video hardware"
    parser.add_argument("--self-test", action="store_true", help=explanation)
    console.run(parser, _doctor, argv)


def _doctor(args: argparse.Namespace) -> None:
    from yolo_edge.jetson.doctor import diagnose

    if not args.verbose:
        logging.getLogger("yolo_edge").setLevel(logging.ERROR)  # the report says it all
    facts, faults, can = diagnose()
    for name, text in facts:
        console.say(f"{name:14}{text}")
    for problem, fix in faults:
        console.say(f"\nproblem: {problem}\n    fix: {fix}")
    failed = _self_test(can) if args.self_test else []
    if failed:
        raise YoloEdgeError(f"the self-test failed at: {', '.join(failed)}; -v adds TensorRT's and nvcc's messages")
    if not (can.run_engines or can.run_exports):
        raise YoloEdgeError("no model can run here until the problems above are fixed")


def _self_test(can: "Abilities") -> List[str]:
    """Gives the steps that failed."""
    from yolo_edge.jetson.self_test import self_test

    console.say("\nself-test")
    failed = []
    for step, verdict, detail, seconds in self_test(can):
        console.say(f"{step:14}{verdict:8}{detail}" + (f" ({seconds:.0f} s)" if verdict != "skipped" else ""))
        if verdict == "FAILED":
            failed.append(step)
    return failed
