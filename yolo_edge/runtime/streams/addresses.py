"""What users call a camera, and how to show that without its password."""

import re
from typing import NamedTuple, Optional
from urllib.parse import quote, unquote

from yolo_edge.errors import YoloEdgeError

CAPTURES = ("auto", "gstreamer", "opencv")
CAMERA_MODE = 1280, 720, 30  # the width, height and rate that USB and CSI cameras are asked for
KEY_FRAME_WAIT = 300  # frames; a camera that refreshes gradually sends no key frame
PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
# A password can hold any character, so it runs to the last @. A path keeps only one slash after the scheme.
_LOGIN = re.compile(r"((?:\w:/+|(?<!\S)/+)[^:/@]*:)(.*)@", re.DOTALL)
_SECRET_NAME = r"pass\w*|pwd?|token|secret|(?<=[?&\w])key"
_SECRET_FIELD = re.compile(rf"""((?:{_SECRET_NAME})\s*=\s*)("[^"]*"|'[^']*'|[^&\s]*)""", re.IGNORECASE)


def hide_passwords(text: str) -> str:
    return _SECRET_FIELD.sub(r"\1***", _LOGIN.sub(r"\1***@", text))


class Address(NamedTuple):
    kind: str  # "network", "usb", "csi", "gstreamer" or "file"
    location: str  # may hold a password

    def __repr__(self) -> str:
        return f"Address({self.kind}, {hide_passwords(self.location)})"


def parse_live(text: str) -> Optional[Address]:
    """None for the name of a file or a folder."""
    if text.startswith("gst:"):
        return Address("gstreamer", text[len("gst:") :])
    if re.fullmatch(r"/dev/(video[0-9]+|v4l/.+)", text):
        return Address("usb", text)
    match = re.fullmatch(r"(\w+)://(.*)", text.strip(), re.DOTALL)
    if match is None:
        return None
    scheme, rest = match.group(1).lower(), match.group(2)
    if scheme in ("csi", "usb") and re.fullmatch("[0-9]{1,3}", rest):
        return Address(scheme, rest if scheme == "csi" else f"/dev/video{rest}")
    if scheme not in PORTS:
        raise YoloEdgeError(f"{hide_passwords(text)} is not a known source; use rtsp://HOST/PATH, usb://0 or csi://0")
    url = _LOGIN.sub(lambda login: f"{login.group(1)}{quote(unquote(login.group(2)), safe='')}@", f"{scheme}://{rest}")
    return Address("network", url.replace(" ", "%20"))
