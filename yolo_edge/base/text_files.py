"""Text and JSON from users' files, within limits, and made safe to show."""

import json
import re
from pathlib import Path
from typing import Any, List

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.files import require_file

MAX_ADDRESS_LENGTH = 4096
_MAX_NAMES_MB = 4
# Control characters, marks that break or reverse a line, and the surrogates that no encoding can write.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With escapes such as \\x1b in place of what a terminal would obey."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text)


def may_hold_secret(text: str) -> bool:
    """Whether this has the looks of an address, even a mistyped one."""
    return len(text) > MAX_ADDRESS_LENGTH or bool(re.search(r"(?s)\Agst:|\w:/|\w//.*@|[:;].*@|[?&].*=", text))


def read_text(path: Path, kind: str, max_mb: int, errors: str = "strict") -> str:
    """A file in UTF-8, or in the UTF-16 that Windows shells write. `kind` is a phrase such as "a label file"."""
    require_file(path)
    if path.stat().st_size > max_mb << 20:
        raise YoloEdgeError(f"{path} is over {max_mb} MB, the limit for {kind}; check the path")
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content), errors)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise YoloEdgeError(f"{path}, line {line}: this is not UTF-8; save the file as UTF-8") from None


def parse_json(text: str) -> Any:
    """As json.loads, but every fault is a ValueError."""
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def read_names(path: Path) -> List[str]:
    """Class names, one a line."""
    text = read_text(path, "a list of class names", _MAX_NAMES_MB)
    names = [printable(line.strip()) for line in re.split(r"\r\n|\r|\n", text.rstrip())]
    if names == [""]:
        raise YoloEdgeError(f"{path} is empty; list one class name a line")
    if "" in names:
        raise YoloEdgeError(f"{path}, line {names.index('') + 1}: a blank name would shift every later class; fix it")
    return names
