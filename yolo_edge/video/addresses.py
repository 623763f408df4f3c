"""What users call a camera, and how to show that. All is hidden but what is known to be harmless."""

import re
import shlex
from typing import List, NamedTuple, Optional
from urllib.parse import quote, unquote

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.text_files import MAX_ADDRESS_LENGTH

CAPTURES = ("auto", "gstreamer", "ffmpeg", "opencv")  # the last is an earlier name for ffmpeg
CAMERA_MODE = 1280, 720, 30  # the width, height and rate that USB and CSI cameras are asked for
KEY_FRAME_WAIT = 300  # frames; a camera that refreshes gradually sends no key frame
HIDDEN = "***"

_SCHEMES = ("rtsp", "rtsps", "http", "https")
_FORMS = "use rtsp://USER:PASSWORD@HOST/PATH, usb://0 or csi://0"
_HOST = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::[0-9]{1,5})?(?=[/?]|\Z)")
_HARMLESS_FIELD = re.compile(
    r"(?i)(?:action|camera|channel|chn?|codec|fps|profile|resolution|stream|streamtype|subtype|videocodec"
    r"|device|flip-method|latency|num-buffers|pattern|sensor-id|sensor-mode)=[\w./-]{1,16}"
)
_QUOTED_OR_ADDRESS = r"\".*\"|'.*'|\S*(?:://|[@=])\S*"
_RAW_CAPS = re.compile(r"(?:video|image)/[\w.+/(),:=-]+")


class Address(NamedTuple):
    kind: str  # "network", "usb", "csi", "gstreamer" or "file"
    location: str  # may hold a password
    shown: str

    def __repr__(self) -> str:
        return f"Address({self.kind}, {self.shown})"

    def censor(self, message: str) -> str:
        """A library's message, without any address, field or quoted text that `shown` does not have."""

        def keep_if_shown(match: "re.Match[str]") -> str:
            return match.group() if match.group().strip("\"'") in self.shown else HIDDEN

        if HIDDEN in self.shown:
            message = re.sub(_QUOTED_OR_ADDRESS, keep_if_shown, message)
        return " ".join(message.split())


def parse_live(text: str) -> Optional[Address]:
    """None for the name of a file or a folder. No error repeats the text."""
    if len(text) > MAX_ADDRESS_LENGTH:
        raise YoloEdgeError(f"it is longer than {MAX_ADDRESS_LENGTH} characters")
    if text.startswith("gst:"):
        return Address("gstreamer", text[len("gst:") :], "gst:" + _shown_pipeline(text[len("gst:") :]))
    if re.fullmatch(r"/dev/(video[0-9]+|v4l/.+)", text):
        return Address("usb", text, text)
    match = re.fullmatch(r"(\w+)://(.*)", text.strip(), re.DOTALL)
    if match is None:
        return None
    scheme, rest = match.group(1).lower(), match.group(2)
    if scheme in ("csi", "usb") and re.fullmatch("[0-9]{1,3}", rest):
        return Address(scheme, rest if scheme == "csi" else f"/dev/video{rest}", f"{scheme}://{rest}")
    if scheme not in _SCHEMES:
        raise YoloEdgeError(f"it is not a known kind of address; {_FORMS}")
    return _network_address(scheme, rest)


def _network_address(scheme: str, rest: str) -> Address:
    start = _host_start(rest)
    host = _HOST.match(rest, start)
    assert host is not None
    user, has_password, password = rest[: max(start - 1, 0)].partition(":")
    login = shown_login = ""
    if start:
        login = f"{_encoded(user)}{has_password}{_encoded(password)}@"
        shown_login = f"{user}:{HIDDEN}@" if has_password else f"{HIDDEN}@"  # alone, it may be a token
    path = rest[host.end() :]
    sent_path = quote(path, safe="/?&=%:;@!$'()*+,[]~", errors="surrogateescape")
    shown = f"{scheme}://{shown_login}{host.group()}{_shown_path(path)}"
    return Address("network", f"{scheme}://{login}{host.group()}{sent_path}", shown)


def _encoded(text: str) -> str:
    return quote(unquote(text, errors="surrogateescape"), safe="", errors="surrogateescape")


def _host_start(rest: str) -> int:
    """A password may hold any character, in the login or in a field. So every @ is tried, and just one may fit."""
    after_logins = [match.end() for match in re.finditer("@", rest)]
    user_has_path = bool(re.match(r"[^:]*[/?]", rest))
    starts = [start for start in [0, *after_logins] if _HOST.match(rest, start)]
    starts = [start for start in starts if not (start and user_has_path and re.search("[/?]", rest[:start]))]
    if not starts:
        raise YoloEdgeError(f"its host or port is missing or mistyped; {_FORMS}")
    before_fields = rest[starts[0] :].partition("=")[0]
    if len(starts) > 1 or "@" in before_fields:
        raise YoloEdgeError("it is unclear where its host begins; write each @ and / of the password as %40 and %2F")
    return starts[0]


def _shown_path(path: str) -> str:
    """After the first hidden value even keys are hidden, since they may be the rest of a password."""
    fields_start = re.search(r"\?|[^/?&;=]*=", path)
    if fields_start is None:
        return path
    end = fields_start.end() if fields_start.group() == "?" else fields_start.start()
    shown: List[str] = []
    for field in path[end:].split("&"):
        if _HARMLESS_FIELD.fullmatch(field):
            shown.append(field)
        elif "=" in field and not any(HIDDEN in earlier for earlier in shown):
            shown.append(f"{field.partition('=')[0]}={HIDDEN}")
        elif not shown or not shown[-1].endswith(HIDDEN):
            shown.append(HIDDEN)
    return path[:end] + "&".join(shown)


def _shown_pipeline(description: str) -> str:
    """The elements' names, caps, harmless properties, and addresses as they are shown elsewhere."""
    try:
        words = shlex.split(description)
    except ValueError:
        return HIDDEN
    shown: List[str] = []
    for earlier, word in zip(["!", *words], words):
        key, is_property, value = word.partition("=")
        if word == "!" or _HARMLESS_FIELD.fullmatch(word):
            shown.append(word)
        elif earlier == "!":
            shown.append(word if re.fullmatch(r"[\w-]+", word) or _RAW_CAPS.fullmatch(word) else HIDDEN)
        elif is_property and not shown[-1].endswith(HIDDEN):
            shown.append(f"{key}={_shown_value(value)}")
        elif not shown[-1].endswith(HIDDEN):
            shown.append(HIDDEN)
    return " ".join(shown)


def _shown_value(value: str) -> str:
    try:
        address = parse_live(value)
    except YoloEdgeError:
        return HIDDEN
    return HIDDEN if address is None else address.shown
