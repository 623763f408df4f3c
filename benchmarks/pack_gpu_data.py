"""Make the small data folder that gpu.sh needs: pack_gpu_data.py FOLDER

It holds ready exports, so the machine that runs it needs neither PyTorch's exporter nor a network.
"""

import sys
from pathlib import Path

import cv2

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support import DATA, EXPORTS, REAL_MODELS, make_export


def pack(folder: Path) -> None:
    for name in EXPORTS:
        make_export(name, folder / "exports")
    for name in ("media", "reference/later"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for path in DATA.glob("media/*.jpg"):  # decoded here, since older JPEG libraries give other pixels
        cv2.imwrite(str(folder / "media" / f"{path.stem}.png"), cv2.imread(str(path)), [cv2.IMWRITE_PNG_COMPRESSION, 9])
    for name in (f"reference/{case}.json" for case in REAL_MODELS.values()):
        (folder / name).write_text((DATA / name).read_text().replace(".jpg", ".png"))
    print(f"{folder}: {sum(path.stat().st_size for path in folder.rglob('*')) / 1e6:.1f} MB")


if __name__ == "__main__":
    pack(Path(sys.argv[1]))
