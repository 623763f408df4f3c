"""The arguments that several commands take."""

import argparse
import contextlib
import os
from typing import Any, Dict, Optional

from yolo_edge.model.spec import NMS_KINDS


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_json(parser: argparse.ArgumentParser, each: str) -> None:
    explanation = f"write a line of JSON for each {each}; - is standard output"
    parser.add_argument("--json", type=_json_destination, metavar="FILE", help=explanation)


def _json_destination(text: str) -> str:
    """Another name for standard output, such as /dev/stdout, would not follow it to its new descriptor."""
    with contextlib.suppress(OSError):
        if os.path.samestat(os.stat(text), os.fstat(1)):
            return "-"
    return text


def add_nms_rule(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--nms",
        choices=NMS_KINDS,
        help="the NMS rule (default: the model's own)",
    )
    parser.add_argument("--beta", type=float, metavar="B", help="DIoU-NMS's exponent; selects DIoU")


def add_detector_options(parser: argparse.ArgumentParser, conf: float, iou: Optional[float] = 0.45) -> None:
    parser.add_argument("--conf", type=float, default=conf, metavar="C", help=f"lowest score (default: {conf})")
    own = "the one that the model's framework evaluates with"
    parser.add_argument("--iou", type=float, default=iou, metavar="T", help=f"NMS threshold (default: {iou or own})")
    add_nms_rule(parser)
    labels = parser.add_mutually_exclusive_group()
    labels.add_argument("--multi-label", action="store_const", const=True, help="a box can have several classes")
    labels.add_argument("--best-class", dest="multi_label", action="store_const", const=False, help="or only its best")
    parser.add_argument("--agnostic", action="store_true", help="boxes of different classes suppress each other")
    parser.add_argument("--max-detections", type=int, default=300, metavar="N", help="a frame (default: 300)")


def detector_options(args: argparse.Namespace) -> Dict[str, Any]:
    names = ("conf", "iou", "nms", "beta", "multi_label", "agnostic", "max_detections")
    return {name: getattr(args, name) for name in names}
