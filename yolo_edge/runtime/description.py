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
from yolo_edge.runtime.model import Model
from yolo_edge.text_files import parse_json, printable, read_text

FORMAT = 1
_MAX_MB = 16  # of the file, and of the test picture once unpacked
_TYPE_WORDS = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}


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
        "class_count": len(model.names),  # class_ids cannot tell it, since --classes shortens them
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
    text = read_text(beside, "a description", _MAX_MB)
    try:
        document = parse_json(text)
        if document["format"] > FORMAT:
            raise YoloEdgeError(f"its format is {document['format']}, which needs a newer yolo-edge")
        description = _parse(document)
        description.model.validate()
    except (YoloEdgeError, ValueError, LookupError, TypeError, OverflowError, zlib.error) as error:
        reason = printable(f"it has no {error}" if isinstance(error, KeyError) else str(error))
        raise YoloEdgeError(f"cannot read {beside}: {reason}; correct it, or run yolo-export again") from None
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != description.sha256:
        raise YoloEdgeError(f"{beside.name} describes another file than {path}; copy both again, or rerun yolo-export")
    return content, description


def _parse(document: Dict[str, Any]) -> Description:
    model, check = _typed(document["model"], Model, "model"), document["check"]
    count = document.get("class_count", len(model.names))  # 0.1 did not record it
    if len(model.names) != count:
        raise ValueError(f"it needs a name for each class, {count} in all and in order, but has {len(model.names)}")
    packed = base64.b64decode(check["picture"])
    picture = np.frombuffer(zlib.decompressobj().decompress(packed, _MAX_MB << 20), np.uint8).reshape(check["shape"])
    rows = np.array(check["rows"], np.float64).reshape(-1, 6)
    engine = None if document["engine"] is None else _typed(document["engine"], Engine, "engine")
    return Description(model, Check(picture, rows), engine, document["sha256"])


def _typed(value: Any, kind: Any, key: str) -> Any:
    """A JSON value as the annotated type `kind`. People edit these files, and Python takes "false" for true."""
    if kind in _TYPE_WORDS:
        if type(value) is not kind and (type(value), kind) != (int, float):
            raise ValueError(f"{key} must be {_TYPE_WORDS[kind]}")
        return printable(value) if kind is str else kind(value)
    if kind == Optional[str]:
        return None if value is None else _typed(value, str, key)
    if hasattr(kind, "_fields"):
        return _typed_record(value, kind, key)
    if not isinstance(value, list):
        raise ValueError(f"{key} must be a list in square brackets")
    item_kind, second = kind.__args__
    if second is not Ellipsis and len(value) != 2:
        raise ValueError(f"{key} must be a pair")
    return tuple(_typed(item, item_kind, f"{key}[{index}]") for index, item in enumerate(value))


def _typed_record(value: Any, kind: Any, key: str) -> Any:
    if not isinstance(value, dict) or not value.keys() <= set(kind._fields):
        raise ValueError(f"{key} must be an object with the keys {', '.join(kind._fields)}")
    return kind(**{name: _typed(item, kind.__annotations__[name], name) for name, item in value.items()})
