"""yolo-train"""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any, Dict, Optional, Sequence

from yolo_edge.base import console, tables
from yolo_edge.base.pythons import require_training_python
from yolo_edge.cli import arguments, workstation
from yolo_edge.model.heads.anchor_based import DECODES

if TYPE_CHECKING:
    from yolo_edge.training import Trained

log = logging.getLogger(__name__)

_OPTIONS = ("teacher", "width", "size", "classes", "frames", "images", "cfg", "names", "decode", "restart")


def main(argv: Optional[Sequence[str]] = None) -> None:
    parser = console.make_parser("yolo-train", "Train a model with anchors, from labels or a teacher, and export it.")
    add = parser.add_argument
    add("model", help="weights that yolo-export reads, to fine-tune; or a Darknet cfg, to train from scratch")
    add("-o", "--out", type=Path, help="the export; all else goes into OUT-training (default: NAME-trained.onnx)")
    add("--restart", action="store_true", help="discard an unfinished run; by default the same command resumes it")

    add = parser.add_argument_group("the data").add_argument
    add("--data", type=Path, required=True, metavar="PATH", help="a dataset; with --teacher, images or video")
    add("--teacher", type=Path, metavar="EXPORT", help="the model that labels the data")
    add("--frames", type=arguments.positive, metavar="N", help="the most that the teacher labels (default: 2000)")
    add("--classes", type=arguments.class_list, metavar="A,B", help="learn only these, by name or number")
    add("--images", type=Path, metavar="FOLDER", help="where the images of COCO JSON are")
    add("--names", type=Path, metavar="FILE", help="class names, one a line, for labels that are only numbers")

    add = parser.add_argument_group("the model").add_argument
    add("--size", type=arguments.size, metavar="WxH", help="the network's input (default: the model's own)")
    add("--width", type=float, metavar="W", help="scale a cfg's channels by this factor")
    add("--cfg", type=Path, metavar="FILE", help="the Darknet cfg (default: found beside the weights)")
    add("--decode", choices=DECODES, help="how box sizes are decoded; most state dicts need it")

    _add_recipe(parser.add_argument_group("the recipe"))
    console.run(parser, _train, argv)


def _add_recipe(group: Any) -> None:
    def add(option: str, kind: type, metavar: str, explanation: str) -> None:
        group.add_argument(option, type=kind, metavar=metavar, help=explanation, default=argparse.SUPPRESS)

    def switch(name: str, value: bool, explanation: str) -> None:
        option = f"--{'' if value else 'no-'}{name.replace('_', '-')}"
        group.add_argument(
            option, dest=name, action="store_const", const=value, help=explanation, default=argparse.SUPPRESS
        )

    add("--epochs", int, "N", "passes over the data (default: 30, or more where there are few images)")
    add("--batch", int, "N", "images in a step of each process (default: 8)")
    add("--learning-rate", float, "R", "AdamW's peak rate (default: by the model and the batch)")
    add("--seed", int, "N", "the same seed repeats a run (default: 0)")
    add("--mosaic", float, "P", "share of samples made of four images (default: 0.5; from scratch, 1)")
    add("--mixup", float, "P", "share of samples blended with another (default: 0; from scratch, 0.4)")
    add("--zoom", float, "F", "largest factor of enlarging or shrinking (default: 1.6)")
    add("--rotation", float, "DEGREES", "largest turn (default: 0)")
    add("--flip", float, "P", "share of images that are mirrored (default: 0.5)")
    add("--colour", float, "S", "strength of colour changes, from 0 to 1 (default: 0.5)")
    add("--smallest-shape", float, "S", "of the random input sizes, as a share; 1 for none (default: 0.75)")
    add("--label-smoothing", float, "E", "of the class targets (default: 0)")
    add("--dropblock", float, "P", "share of the heads' features that are hidden (default: 0)")
    add("--adversarial", float, "P", "share of steps with self-adversarial training (default: 0)")
    switch("freeze_stem", False, "fine-tune the layers before stride 8 too")
    switch("fit_anchors", True, "fit new anchors, even if those of trained weights suit the boxes")
    switch("fit_anchors", False, "keep the model's anchors")
    switch("mixed_precision", True, "use it, even on a CPU without bfloat16 arithmetic")
    switch("mixed_precision", False, "train in FP32")


def _train(args: argparse.Namespace) -> None:
    require_training_python()
    workstation.prepare("training")
    from yolo_edge.training import Recipe, train

    given: Dict[str, Any] = vars(args)
    recipe = Recipe(**{name: given[name] for name in vars(Recipe()) if name in given})
    out = workstation.output_for(args.model, args.out, "trained")
    result = train(args.model, out, args.data, recipe=recipe, **{name: given[name] for name in _OPTIONS})
    if result is not None:
        _report(result)


def _report(result: "Trained") -> None:
    from yolo_edge.evaluation import agreement
    from yolo_edge.training.examples import FEW_EXAMPLES

    if result.agreement is None:
        overall = result.accuracy
        rows = [[own.name, str(own.objects), f"{own.ap:.1f}", f"{own.ap50:.1f}"] for own in overall.classes]
        rows.append(["all", "", f"{overall.ap:.1f}", f"{overall.ap50:.1f}"])
        console.say(f"On {overall.images} validation images:")
        console.say(tables.aligned([["class", "objects", "AP", "AP50"], *rows], figures=True))
    else:
        console.say(f"Agreement with the teacher on {result.agreement.images} held-out, model-labelled frames:")
        console.say(agreement.as_table(result.agreement))
        console.say("The student knows only what this footage showed: not other views, light or weather.")
    if result.scarce_classes:
        console.say(f"Too few examples (under {FEW_EXAMPLES}) to rely on: {', '.join(result.scarce_classes)}")
    log.info("the checkpoint, the curves and the samples are in %s", result.checkpoint.parent)
    console.say(result.export)
