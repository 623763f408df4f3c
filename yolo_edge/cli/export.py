"""yolo-export"""

import argparse
import importlib.util
import logging
import re
import shlex
from pathlib import Path
from typing import Any, Dict, Optional, Sequence

from yolo_edge.base import console
from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.outputs import Inputs
from yolo_edge.base.pythons import can_export
from yolo_edge.cli import arguments, workstation
from yolo_edge.model.description import description_path, is_export_or_engine, is_foreign, require_target
from yolo_edge.model.heads.anchor_based import DECODES
from yolo_edge.runtime.trt.api import installed_libraries

log = logging.getLogger(__name__)

_MODEL_OPTIONS = ("cfg", "names", "size", "camera", "batch", "classes", "drop_levels", "decode")
_HOSTS = ("triton", "deepstream")
_TRITON_BATCH = 8
_CONVERTED_SUFFIX = "-edge"  # keeps an export apart from the ONNX file that it was made from


def main(argv: Optional[Sequence[str]] = None) -> None:
    parser = console.make_parser("yolo-export", "Export a trained model to ONNX, and build its TensorRT engine.")
    add = parser.add_argument
    add("model", help="Darknet weights, a checkpoint, an ONNX file, yolov4-tiny or yolov5n; or an export to build")
    add("-o", "--out", type=Path, help="where to write (default: NAME.onnx here; an engine goes beside its export)")

    add = parser.add_argument_group("the model").add_argument
    add("--cfg", type=Path, metavar="FILE", help="the Darknet cfg (default: found beside the weights)")
    add("--names", type=Path, metavar="FILE", help="class names, one a line (default: in or beside the model)")
    add("--size", type=arguments.size, metavar="WxH", help="the network's input (default: the model's own)")
    add("--camera", type=arguments.size, metavar="WxH", help="the frames' size: cuts the input to their shape")
    add("--batch", type=arguments.positive, metavar="N", help="the largest batch (default: 1, or 8 for Triton)")
    add("--classes", type=arguments.class_list, metavar="A,B", help="keep only these, by name or number")
    add("--drop-levels", type=arguments.positive, metavar="N", help="remove the N heads of largest stride")
    add("--decode", choices=DECODES, help="how box sizes are decoded; most state dicts need it")
    arguments.add_nms_rule(parser)

    add = parser.add_argument_group("the engine").add_argument
    add("--fp16", action="store_true", help="build it in FP16 (default: FP32)")
    add("--int8", action="store_true", help="build it in INT8, with FP16 for the rest")
    add("--no-plugin", action="store_true", help="leave NMS out of it; Detector runs the same kernels")
    add("--workspace", type=arguments.positive, metavar="MB", help="for the builder (default: half of free memory)")
    add("--force", action="store_true", help="build it even if the one that is there is still valid")
    add("--onnx-only", action="store_true", help="build none")
    add("--for", dest="host", choices=_HOSTS, help="write a folder for that program, OUT-HOST, in place of OUT.trt")
    add("--conf", type=float, metavar="C", help="with --for or --calib: the deployed threshold (default: 0.25)")
    add("--iou", type=float, metavar="T", help="with --for: the NMS threshold (default: 0.45)")

    add = parser.add_argument_group("INT8 calibration").add_argument
    add("--calib", type=Path, metavar="PATH", help="a folder, a list file, a dataset yaml, obj.data or a video")
    add("--images", "--pictures", type=arguments.positive, metavar="N", help="use at most this many (default: 256)")
    add("--steps", type=int, metavar="N", help="of learning from FP32; 0 for none (default: 3 for each image)")
    add("--board", choices=["xavier"], help="quantize for a GPU that runs each activation as a kernel of its own")
    add("--min-agreement", type=float, metavar="P", help="percent of recall and precision against FP32 (default: 90)")
    add("--max-ap-loss", type=float, metavar="AP", help="where the images have labels (default: 2)")
    console.run(parser, _export, argv)


def _given(args: argparse.Namespace, *names: str) -> Dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _refuse_idle_options(args: argparse.Namespace, exported: bool) -> None:
    rules = [
        (exported, _MODEL_OPTIONS, "applies to the trained model, not to an export of it"),
        (exported and not args.calib, ["onnx_only"], "leaves nothing to do for an export"),
        (args.host, ["no_plugin", "onnx_only", "workspace"], "does not go with --for"),
        (
            args.onnx_only,
            ["fp16", "no_plugin", "workspace", "force"],
            "applies to the engine, and --onnx-only builds none",
        ),
        (args.int8, ["fp16"], "does not go with --int8, which uses FP16 for the rest already"),
        (not args.host, ["iou"], "is built in only with --for; give it to yolo-detect or Detector"),
        (not (args.host or args.calib), ["conf"], "applies only with --for or --calib; give it to yolo-detect"),
        (not args.calib, ["images", "steps", "board", "min_agreement", "max_ap_loss"], "needs --calib"),
        (not args.int8, ["calib"], "needs --int8"),
        (not (args.calib or exported), ["int8"], "needs --calib PATH, with images of the real scene"),
    ]
    for applies, names, reason in rules:
        for name, value in _given(args, *names).items():
            if applies and value is not False:
                raise YoloEdgeError(f"--{name.replace('_', '-')} {reason}")


def _precision(args: argparse.Namespace) -> str:
    if args.int8:
        return "int8"
    return "fp16" if args.fp16 else "fp32"


def _export(args: argparse.Namespace) -> None:
    exported = is_export_or_engine(Path(args.model))
    _refuse_idle_options(args, exported)
    args.precision = _precision(args)
    if exported and not args.calib:
        console.say(_build(args, Path(args.model), args.out))
        return
    export = _write_onnx(args, exported)
    if args.onnx_only:
        return
    if installed_libraries():
        console.say(_build(args, export, None))
        return
    log.info("TensorRT is not installed here. Copy %s and %s to the board, and run:", export, description_path(export))
    log.info("    %s", _board_command(args, export))


def _board_command(args: argparse.Namespace, export: Path) -> str:
    words = ["yolo-export", shlex.quote(export.name)]
    if args.precision != "fp32":
        words.append(f"--{args.precision}")
    if args.no_plugin:
        words.append("--no-plugin")
    if args.workspace:
        words += ["--workspace", str(args.workspace)]
    if args.host:
        words += ["--for", args.host]
        words += [f"--{name}={value}" for name, value in _given(args, "conf", "iou").items()]
    return " ".join(words)


def _export_path(model: Path, given: Optional[Path]) -> Path:
    stem = re.sub(r"\.(pt|pth|weights|backup|onnx)$", "", model.name, flags=re.IGNORECASE)
    out = given or Path()
    if out.is_dir():
        out = out / f"{stem}.onnx"
        if is_foreign(model) and out in Inputs([model]):
            out = out.with_name(f"{stem}{_CONVERTED_SUFFIX}.onnx")
    if out.suffix != ".onnx":
        raise YoloEdgeError(f"-o names the export, which ends in .onnx, not {out}; the engine goes beside it")
    return out


def _require_workstation(model: Path) -> None:
    if is_foreign(model) and not (can_export() and all(map(importlib.util.find_spec, ("torch", "onnx")))):
        raise YoloEdgeError(
            f"{model} is not an export of yolo-edge, and converting it needs Python 3.10 and the [export] extra; "
            "use a workstation, and copy the two files that it writes"
        )
    workstation.prepare("this step")


def _write_onnx(args: argparse.Namespace, exported: bool) -> Path:
    out = _export_path(Path(args.model), args.out)
    _require_workstation(Path(args.model))
    if installed_libraries() and not (args.onnx_only or args.host):
        require_target(out.with_suffix(".trt"), for_engine=True)

    options = _given(args, *_MODEL_OPTIONS, "nms", "beta", "images", "steps", "board")
    if args.host == "triton" and not exported:
        options.setdefault("batch", _TRITON_BATCH)
    if args.calib:
        from yolo_edge.calibration import Budget, export_int8

        budget = Budget(**_given(args, "conf", "min_agreement", "max_ap_loss"))
        export_int8(args.model, out, args.calib, budget=budget, **options)
    else:
        from yolo_edge.export import export_file

        export_file(args.model, out, **options)
    console.say(out)
    return out


def _build(args: argparse.Namespace, export: Path, out: Optional[Path]) -> Path:
    if args.host:
        from yolo_edge.runtime.builder.hosts import deepstream, triton

        build = triton.build_repository if args.host == "triton" else deepstream.build_folder
        return build(export, out, **_given(args, "precision", "nms", "beta", "conf", "iou"))
    from yolo_edge.runtime.builder import build_engine

    if out is not None:
        out = out / export.with_suffix(".trt").name if out.is_dir() else out
        out = out.with_suffix(".trt") if out.suffix == ".onnx" else out
    options = _given(args, "precision", "nms", "beta", "force")
    return build_engine(export, out, plugin=not args.no_plugin, workspace_mb=args.workspace, **options)
