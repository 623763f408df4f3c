"""The JSON file that travels beside each export and engine."""

import base64
import hashlib
import json
import shlex
import zlib
from pathlib import Path
from typing import Any, Dict, NamedTuple, Optional, Tuple

import numpy as np

from yolo_edge.errors import YoloEdgeError
from yolo_edge.files import replacing, require_file
from yolo_edge.runtime.model import Head, Model, Nms

FORMAT = 1


class Check(NamedTuple):
    """A test picture, and the best candidates that the original model finds in it before NMS."""

    picture: np.ndarray
    rows: np.ndarray  # x1, y1, x2, y2 in network pixels, score, class


class Engine(NamedTuple):
    precision: str
    library: str  # "tensorrt" or "tensorrt_rtx"
    version: str
    gpu: Optional[str]  # None if it was built, and so left unchecked, without one
    architecture: Optional[str]
    plugin: bool
    plugin_note: str  # why there is no plugin
    export_sha256: str  # of the export that it was built from

    def command(self, path: Path) -> str:
        """The one that builds the engine at `path` again."""
        flags = [] if self.precision == "fp32" else [f"--{self.precision}"]
        return " ".join(["yolo-export", shlex.quote(str(path.with_suffix(".onnx"))), *flags])


class Description(NamedTuple):
    model: Model
    check: Check
    engine: Optional[Engine] = None
    sha256: str = ""  # of the file that it was loaded with


def description_path(path: Path) -> Path:
    return path.with_name(path.name + ".json")


def save(path: Path, content: bytes, description: Description) -> None:
    """Write an export or an engine with its description. Both are complete before either replaces a file."""
    model, check, engine, _ = description
    document = {
        "format": FORMAT,
        "sha256": hashlib.sha256(content).hexdigest(),
        "engine": engine and engine._asdict(),
        "model": dict(model._asdict(), heads=[head._asdict() for head in model.heads], nms=model.nms._asdict()),
        "check": {
            "shape": check.picture.shape,
            "picture": base64.b64encode(zlib.compress(check.picture.tobytes())).decode(),
            "rows": check.rows.tolist(),
        },
    }
    lines = [f' "{key}": {json.dumps(value, ensure_ascii=False)}' for key, value in document.items()]
    with replacing(description_path(path)) as json_draft, replacing(path) as draft:
        json_draft.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
        draft.write_bytes(content)


def load(path: Path) -> Tuple[bytes, Description]:
    """The content of an export or an engine, and its description."""
    require_file(path)
    beside = description_path(path)
    if not beside.is_file():
        if path.suffix not in (".onnx", ".trt"):
            raise YoloEdgeError(f"{path} is not an export or an engine; make one with: yolo-export {path}")
        raise YoloEdgeError(f"{beside} is missing; copy it along with {path.name}, or run yolo-export again")
    try:
        document = json.loads(beside.read_bytes())
        if document["format"] > FORMAT:
            raise YoloEdgeError(f"its format is {document['format']}, which needs a newer yolo-edge")
        description = _parse(document)
        description.model.validate()
    except (YoloEdgeError, ValueError, LookupError, TypeError, zlib.error) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise YoloEdgeError(f"cannot read {beside}: {reason}; copy it again, or run yolo-export again") from None
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != description.sha256:
        raise YoloEdgeError(f"{beside.name} describes another file than {path}; copy both again, or rerun yolo-export")
    return content, description


def _parse(document: Dict[str, Any]) -> Description:
    fields, check, engine = document["model"], document["check"], document["engine"]
    heads = tuple(
        Head(**head)._replace(stride=tuple(head["stride"]), anchors=tuple(map(tuple, head["anchors"])))
        for head in fields["heads"]
    )
    model = Model(**fields)._replace(
        names=tuple(fields["names"]), class_ids=tuple(fields["class_ids"]), heads=heads, nms=Nms(**fields["nms"])
    )
    picture = np.frombuffer(zlib.decompress(base64.b64decode(check["picture"])), np.uint8).reshape(check["shape"])
    rows = np.array(check["rows"], np.float64).reshape(-1, 6)
    return Description(model, Check(picture, rows), engine and Engine(**engine), document["sha256"])
