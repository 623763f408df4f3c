"""Make the small data folder that gpu.sh needs: pack_gpu_data.py FOLDER

It holds ready exports, so the machine that runs it needs neither PyTorch's exporter nor a network.
"""

import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support import DATA, EXPORTS
from yolo_edge.export import export_file


def pack(folder: Path) -> None:
    for name, (source, options) in EXPORTS.items():
        export_file(source, folder / "exports" / f"{name}.onnx", **options)
    for path in [*DATA.glob("media/*.jpg"), DATA / "reference/yolov5n.json", DATA / "reference/yolov4-tiny.json"]:
        (folder / path.parent.name).mkdir(exist_ok=True)
        shutil.copyfile(path, folder / path.relative_to(DATA))
    print(f"{folder}: {sum(path.stat().st_size for path in folder.rglob('*')) / 1e6:.1f} MB")


if __name__ == "__main__":
    pack(Path(sys.argv[1]))
