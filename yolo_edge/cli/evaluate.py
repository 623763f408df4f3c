"""yolo-eval"""

import argparse
import functools
from pathlib import Path
from typing import Optional, Sequence

from yolo_edge import Detector
from yolo_edge.cli import common, json_lines
from yolo_edge.jetson.benchmark import FORMAT
from yolo_edge.jetson.saved_results import EVALUATION_CONF
from yolo_edge.outputs import Inputs
from yolo_edge.plugins.structs import MAX_DETECTIONS
from yolo_edge.runtime import description
from yolo_edge.runtime.detector import checked


def main(argv: Optional[Sequence[str]] = None) -> None:
    parser = common.make_parser("yolo-eval", "Measure the COCO accuracy of models, side by side.")
    parser.add_argument("models", nargs="+", type=Path, metavar="model", help="a .trt engine or an .onnx export")
    parser.add_argument(
        "--data", type=Path, required=True, metavar="PATH", help="COCO JSON, a yaml, obj.data or a folder"
    )
    parser.add_argument("--images", type=Path, metavar="DIR", help="the pictures of COCO JSON, if they are elsewhere")
    parser.add_argument("--augment", action="store_true", help="test-time augmentation: three scales, one mirrored")
    common.add_json(parser, "model")
    common.add_detector_options(parser, conf=EVALUATION_CONF, iou=None)
    parser.set_defaults(multi_label=True)
    common.run(parser, _evaluate, argv)


def _evaluate(args: argparse.Namespace) -> None:
    from yolo_edge.runtime.evaluation.accuracy import as_table, evaluate
    from yolo_edge.runtime.evaluation.augmentation import detect_augmented
    from yolo_edge.runtime.evaluation.dataset import require_one_numbering
    from yolo_edge.runtime.evaluation.locate import read_dataset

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
            with Detector(path, **dict(common.detector_options(args), **own_limits)) as detector:
                settings = checked(detector.settings._replace(**limits))
                detect = functools.partial(detect_augmented, detector, settings) if args.augment else detector
                accuracy = evaluate(detect, model, dataset)
            accuracies.append((f"{path} (augmented)" if args.augment else str(path), accuracy))
            run = {"format": FORMAT, "kind": "accuracy", "model": str(path), "sha256": detector.sha256}
            run.update(data=str(args.data), backend=detector.backend_name)
            run.update(settings=settings._asdict(), augment=args.augment, **accuracy._asdict())
            usual = model.default_settings()._replace(
                conf=EVALUATION_CONF, iou=model.nms.evaluation_iou, multi_label=True
            )
            run.update(default_settings=usual._asdict())
            write_json(dict(run, classes=[own._asdict() for own in accuracy.classes]))
    if args.json != "-":
        common.say(as_table(accuracies))
