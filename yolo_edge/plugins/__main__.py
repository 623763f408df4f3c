"""python -m yolo_edge.plugins"""

import argparse
import re
from pathlib import Path
from typing import List, Optional, Sequence

from yolo_edge.base import console
from yolo_edge.plugins.build import compile_library, find_headers


def _architectures(text: str) -> List[str]:
    if not re.fullmatch(r"[0-9]{2,3}(,[0-9]{2,3})*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a compute capability such as 87, or a list such as 72,87")
    return text.split(",")


def main(argv: Optional[Sequence[str]] = None) -> None:
    parser = console.make_parser("python -m yolo_edge.plugins", "Build the CUDA library and plugin. Needs no GPU.")
    parser.add_argument("--arch", type=_architectures, required=True, help="53 Nano, 62 TX2, 72 Xavier, 87 Orin, ...")
    parser.add_argument("-o", "--out", type=Path, required=True, metavar="LIB.so")
    parser.add_argument("--no-plugin", action="store_true", help="only the kernels, which need no TensorRT headers")
    console.run(parser, _build, argv)


def _build(args: argparse.Namespace) -> None:
    compile_library(args.out, args.arch, None if args.no_plugin else find_headers())
    console.say(args.out)


if __name__ == "__main__":
    main()
