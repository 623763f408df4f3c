"""What yolo-tune chooses with its default settings, and how that does on labels: tuning.py CASE MODEL DATA

`pets` takes the folder of pets.py, tunes for people on its first frames with no labels, and scores the later frames.
`labelled` takes any dataset of yolo-eval, and scores all of it, including the half that the search saw.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

from pets import write_first_frames, write_later_frames
from yolo_edge.calibration.tuning import tune
from yolo_edge.evaluation import assess


def main(case: str, model: str, data: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        tuned_on, scored_on, classes = Path(data), Path(data), None
        if case == "pets":
            tuned_on = write_first_frames(Path(data), scratch / "first-500-frames.avi")
            scored_on, classes = write_later_frames(Path(data), scratch / "later"), ["person"]
        wall, cpu = time.perf_counter(), time.process_time()
        tuning = tune(model, scratch / "tuned.onnx", tuned_on, classes=classes, keep=scratch)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"{tuning}\n\n{cpu:.0f} s of CPU time in {wall:.0f} s, peak {peak:.1f} GB")
        for name, row in (("baseline", tuning.baseline), ("chosen", tuning.chosen)):
            accuracy = assess(scratch / f"tuned-{'-'.join(row.candidate.words)}.onnx", scored_on).accuracy
            print(f"{name}: {row.candidate}, {row.gmacs:.3f} GMACs, AP {accuracy.ap:.1f}, AP50 {accuracy.ap50:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
