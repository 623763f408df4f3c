"""yolo-eval"""

import argparse
import functools
from pathlib import Path
from typing import Optional, Sequence

from yolo_edge.base import console
from yolo_edge.base.outputs import Inputs
from yolo_edge.cli import arguments, json_lines
from yolo_edge.jetson.benchmark.timing import FORMAT
from yolo_edge.jetson.saved_results import EVALUATION_CONF
from yolo_edge.model import description
from yolo_edge.model.settings import MAX_DETECTIONS
from yolo_edge.runtime.detector import Detector


def main(argv: Optional[Sequence[str]] = None) -> None:
    parser = console.make_parser("yolo-eval", "Measure the COCO accuracy of models, side by side.")
    parser.add_argument("models", nargs="+", type=Path, metavar="model", help="a .trt engine or an .onnx export")
    parser.add_argument(
        "--data", type=Path, required=True, metavar="PATH", help="COCO JSON, a yaml, obj.data or a folder"
    )
    parser.add_argument("--images", type=Path, metavar="DIR", help="the images of COCO JSON, if they are elsewhere")
    parser.add_argument("--augment", action="store_true", help="test-time augmentation: three scales, one mirrored")
    arguments.add_json(parser, "model")
    arguments.add_detector_options(parser, conf=EVALUATION_CONF, iou=None)
    parser.set_defaults(multi_label=True)
    console.run(parser, _evaluate, argv)


def _evaluate(args: argparse.Namespace) -> None:
    from yolo_edge.evaluation.accuracy import as_table, evaluate
    from yolo_edge.evaluation.augmentation import detect_augmented
    from yolo_edge.evaluation.dataset import require_one_numbering
    from yolo_edge.evaluation.locate import read_dataset

    models = [description.load(path)[1].model for path in args.models]
    dataset, accuracies = read_dataset(args.data, args.images), []
    require_one_numbering(dataset, [model.names for model in models])
    with json_lines.appending(args.json, json_lines.RESULTS, Inputs([args.data, *args.models])) as write_json:
        for path, model in zip(args.models, models):
            limits = {
                "iou": model.nms.evaluation_iou if args.iou is None else args.iou,
                "max_detections": args.max_detections,
            }
            own_limits = {"iou": 1, "max_detections": MAX_DETECTIONS} if args.augment else limits
            with Detector(path, **dict(arguments.detector_options(args), **own_limits)) as detector:
                settings = detector.settings._replace(**limits).checked() if args.augment else detector.settings
                detect = functools.partial(detect_augmented, detector, settings) if args.augment else detector
                accuracy = evaluate(detect, model, dataset)
            accuracies.append((f"{path} (augmented)" if args.augment else str(path), accuracy))
            run = {"format": FORMAT, "kind": "accuracy", "model": str(path), "sha256": detector.sha256}
            run.update(data=str(args.data), backend=detector.backend_name)
            run.update(settings=settings._asdict(), augment=args.augment, **accuracy._asdict())
            run["pictures"] = run.pop("images")  # its name in format 1
            usual = model.nms._replace(multi_label=True).settings(EVALUATION_CONF, model.nms.evaluation_iou)
            run.update(default_settings=usual._asdict())
            write_json(dict(run, classes=[own._asdict() for own in accuracy.classes]))
    if args.json != "-":
        console.say(as_table(accuracies))
