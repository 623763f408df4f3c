"""yolo-export"""

import argparse
import logging
import re
import shlex
from pathlib import Path
from typing import Any, Dict, Optional, Sequence, Tuple

from yolo_edge.cli import common
from yolo_edge.errors import YoloEdgeError
from yolo_edge.plugins.structs import DECODES
from yolo_edge.runtime.description import description_path

log = logging.getLogger(__name__)

_MODEL_OPTIONS = ("cfg", "names", "size", "batch", "classes", "drop_levels", "decode")
_SERVER_BATCH = 8


def _size(text: str) -> Tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})(?:[xX]([0-9]{1,9}))?", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not WIDTHxHEIGHT, such as 640x384")
    return int(match.group(1)), int(match.group(2) or match.group(1))


def _classes(text: str) -> Sequence[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def main(argv: Optional[Sequence[str]] = None) -> None:
    parser = common.make_parser("yolo-export", "Export a trained model to ONNX, and build its TensorRT engine.")
    add = parser.add_argument
    add("model", help="Darknet weights, a PyTorch checkpoint, yolov4-tiny or yolov5n; or an export to build")
    add("-o", "--out", type=Path, help="where to write (default: NAME.onnx here; an engine goes beside its export)")
    add("--cfg", type=Path, metavar="FILE", help="the Darknet cfg (default: found beside the weights)")
    add("--names", type=Path, metavar="FILE", help="class names, one a line (default: in or beside the model)")
    add("--size", type=_size, metavar="WxH", help="the network's input (default: the model's own)")
    add("--batch", type=common.positive, metavar="N", help="the largest batch (default: 1, or 8 with --for)")
    add("--classes", type=_classes, metavar="A,B", help="keep only these, by name or number")
    add("--drop-levels", type=common.positive, metavar="N", help="remove the N heads of largest stride")
    add("--decode", choices=DECODES, help="how box sizes are decoded, if not as the file implies")
    common.add_nms_rule(parser)
    add("--fp16", action="store_true", help="build the engine in FP16 (default: FP32)")
    add("--no-plugin", action="store_true", help="leave NMS out of the engine; Detector runs the same kernels")
    add("--onnx-only", action="store_true", help="build no engine")
    add("--for", dest="host", choices=["triton"], help="write a model repository, OUT-triton, in place of OUT.trt")
    add("--conf", type=float, metavar="C", help="with --for: the lowest score (default: 0.25)")
    add("--iou", type=float, metavar="T", help="with --for: the NMS threshold (default: 0.45)")
    common.run(parser, _export, argv)


def _export(args: argparse.Namespace) -> None:
    from yolo_edge.runtime.tensorrt_api import installed_libraries

    if args.host and (args.no_plugin or args.onnx_only):
        raise YoloEdgeError("--for builds an engine with the plugin; leave out --no-plugin and --onnx-only")
    if not args.host and _given(args, "conf", "iou"):
        raise YoloEdgeError("--conf and --iou are built in only with --for; give them to yolo-detect or Detector")
    if Path(args.model).suffix.lower() in (".onnx", ".trt"):
        given = [name for name in (*_MODEL_OPTIONS, "onnx_only") if getattr(args, name)]
        if given:
            raise YoloEdgeError(f"--{given[0].replace('_', '-')} applies to the trained model, not to an export of it")
        _build(args, Path(args.model), args.out)
        return
    export = _write_onnx(args)
    if args.onnx_only:
        return
    if installed_libraries():
        _build(args, export, None)
        return
    flags = ["--fp16"] * args.fp16 + ["--no-plugin"] * args.no_plugin + ["--for", args.host] * bool(args.host)
    flags += [f"--{name}={value}" for name, value in _given(args, "conf", "iou").items()]
    log.info("TensorRT is not installed here. Copy %s and %s to the board, and run:", export, description_path(export))
    log.info("    %s", " ".join(["yolo-export", shlex.quote(export.name), *flags]))


def _given(args: argparse.Namespace, *names: str) -> Dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _write_onnx(args: argparse.Namespace) -> Path:
    name = re.sub(r"\.(pt|pth|weights|backup)$", "", Path(args.model).name, flags=re.IGNORECASE) + ".onnx"
    out = Path(name) if args.out is None else args.out / name if args.out.is_dir() else args.out
    if out.suffix != ".onnx":
        raise YoloEdgeError(f"-o names the export, which ends in .onnx, not {out}; the engine goes beside it")
    if args.out is None and out.exists() and not description_path(out).exists():
        raise YoloEdgeError(f"{out} exists and comes from another tool; name the output with -o")

    from yolo_edge.export import export_file

    options = _given(args, *_MODEL_OPTIONS, "nms", "beta")
    if args.host:
        options.setdefault("batch", _SERVER_BATCH)
    print(export_file(args.model, out, **options))
    return out


def _build(args: argparse.Namespace, export: Path, out: Optional[Path]) -> None:
    options = _given(args, "nms", "beta", "conf", "iou")
    options["precision"] = "fp16" if args.fp16 else "fp32"
    if args.host:
        from yolo_edge.runtime.triton import build_repository

        print(build_repository(export, out, **options))
        return
    from yolo_edge.runtime.builder import build_engine

    if out is not None:
        out = out / export.with_suffix(".trt").name if out.is_dir() else out
        out = out.with_suffix(".trt") if out.suffix == ".onnx" else out
    print(build_engine(export, out, plugin=not args.no_plugin, **options))
