"""Following objects with supervision and its trackers package, one tracker a source: tracking.py MODEL SOURCE..."""

import collections
import sys

import supervision
from trackers import ByteTrackTracker

from yolo_edge import Detector, Pipeline

trackers = collections.defaultdict(ByteTrackTracker)
with Detector(sys.argv[1]) as detector, Pipeline(detector, sys.argv[2:]) as pipeline:
    for result in pipeline:
        found = result.found
        detections = supervision.Detections(found.xyxy, confidence=found.scores, class_id=found.class_ids)
        tracked = trackers[result.source].update(detections)
        print(result.source, result.number, sorted(tracked.tracker_id.tolist()))
