"""The official releases that can be exported by name."""

import logging
from pathlib import Path
from typing import NamedTuple

import pooch

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.files import cache_folder

log = logging.getLogger(__name__)


class Release(NamedTuple):
    licence: str
    files: dict[str, str]  # address to SHA-256, the weights first


_DARKNET = "https://raw.githubusercontent.com/AlexeyAB/darknet/59596d7880f6504768df41d6daa586f5cb2b932f"
RELEASES = {
    "yolov4-tiny": Release(
        "public domain (AlexeyAB/darknet)",
        {
            "https://github.com/AlexeyAB/darknet/releases/download/darknet_yolo_v4_pre/yolov4-tiny.weights": (
                "cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87"
            ),
            f"{_DARKNET}/cfg/yolov4-tiny.cfg": "f858e3724962eedf3ac44e3b6cb3f0c3d9ed067c306bb831f539c578b924c90e",
            f"{_DARKNET}/cfg/coco.names": "634a1132eb33f8091d60f2c346ababe8b905ae08387037aed883953b7329af84",
        },
    ),
    "yolov5n": Release(
        "GPL-3.0 (Ultralytics YOLOv5 v7.0), which also applies to exports and engines made from it",
        {
            "https://github.com/ultralytics/yolov5/releases/download/v7.0/yolov5n.pt": (
                "4f180cf23ba0717ada0badd6c685026d73d48f184d00fc159c2641284b2ac0a3"
            )
        },
    ),
}


def download_release(name: str) -> Path:
    """The path of the weights. Files are fetched once, and only kept if their checksum is the pinned one."""
    release, folder = RELEASES[name], cache_folder("models") / name
    log.info("%s is licensed as: %s", name, release.licence)
    pooch.get_logger().setLevel(logging.WARNING)
    paths = []
    for url, sha256 in release.files.items():
        try:
            progress = log.isEnabledFor(logging.INFO)
            paths.append(pooch.retrieve(url, sha256, url.rpartition("/")[2], folder, progressbar=progress))
        except OSError as error:
            cause = type(error).__name__
            raise YoloEdgeError(f"cannot download {url} ({cause}); fetch it by hand, and pass its path") from None
        except ValueError:
            raise YoloEdgeError(f"{url} does not have the release's SHA-256, so it was discarded; try again") from None
    return Path(paths[0])
