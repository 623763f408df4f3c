"""Time and peak memory of an export: export_cost.py MODEL [yolo-export's options]"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        command = ["yolo-export", *sys.argv[1:], "--onnx-only", "-o", f"{scratch}/model.onnx"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
    peak, size = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024, Path(sys.argv[1]).stat().st_size
    print(f"{sys.argv[1]}: {seconds:.1f} s, peak {peak / 1e9:.2f} GB, {peak / size:.1f} times its {size / 1e6:.0f} MB")
