"""No part of a password is shown, or taken for the host."""

import random
import string
from urllib.parse import quote, unquote, urlsplit

import pytest

from tests.support import command
from yolo_edge import Detector, Pipeline, YoloEdgeError, read_sources
from yolo_edge.video.addresses import parse_live

TEMPLATES = {
    "rtsp://admin:{}@camera:554/stream?channel=1": "rtsp://admin:***@camera:554/stream?channel=1",
    "rtsp://me@example.com:{}@camera/0": "rtsp://me@example.com:***@camera/0",
    "http://camera:80/v.cgi?x={}&channel=2": "http://camera:80/v.cgi?x=***&channel=2",
    "rtsp://camera:554/user=admin&password={}&channel=1": "rtsp://camera:554/user=***&channel=1",
    "rtsp://admin:a@[::1]/live?auth={}": "rtsp://admin:***@[::1]/live?auth=***",
}


@pytest.mark.parametrize("template", sorted(TEMPLATES))
@pytest.mark.parametrize("seed", range(3))
def test_any_password_reaches_the_camera_and_nothing_else_or_is_refused(template, seed):
    generator, refused = random.Random(seed), 0
    host = urlsplit(TEMPLATES[template]).hostname
    for _ in range(500):
        password = "".join(
            generator.choice(string.punctuation.replace("%", "") + " é@@/::=&QQQQQQ77") for _ in range(9)
        )
        assert parse_live(template.format(quote(password, safe=""))).shown == TEMPLATES[template]
        try:
            address = parse_live(template.format(password))
        except YoloEdgeError as error:
            assert "Q" not in str(error) and "%40" in str(error)
            refused += 1
            continue
        assert (urlsplit(address.location).hostname, address.shown) == (host, TEMPLATES[template]), password
        assert unquote(address.location) == template.format(password).strip() and "Q" not in repr(address)
    assert refused < 25


@pytest.mark.parametrize(
    "text, shown",
    [
        ("rtsp://hunter2@camera/live", "rtsp://***@camera/live"),
        ("https://camera/live?hunter2", "https://camera/live?***"),
        ("http://camera/a?sig=x&hunter2=y&subtype=0", "http://camera/a?sig=***&subtype=0"),
        ("rtsp://camera/user=admin_password=hunter2_channel=1.sdp", "rtsp://camera/user=***"),
        ("rtsp://camera:554/cam/realmonitor?channel=1&subtype=0", None),
        ("gst:v4l2src device=/dev/video1 ! video/x-raw,width=640 ! queue", None),
        (
            'gst:rtspsrc location=rtsp://a:hunter2@camera user-pw="x ! hunter2" ! decodebin',
            "gst:rtspsrc location=rtsp://a:***@camera user-pw=*** ! decodebin",
        ),
        ("gst:souphttpsrc cookies=my hunter2=x ! queue", "gst:souphttpsrc cookies=*** ! queue"),
        ("gst:rtspsrc user-pw='hunter2", "gst:***"),
    ],
)
def test_only_what_is_known_to_be_harmless_is_shown(text, shown):
    assert parse_live(text).shown == (shown or text)


def test_a_librarys_message_is_censored():
    address = parse_live("gst:rtspsrc user-pw=my hunter2 ! nothing")
    assert address.censor('no element "nothing"') == 'no element "nothing"'
    for message in ('no element "hunter2"', 'cannot set "user-pw" to "a" hunter2"', "no rtsp://a:hunter2@b here"):
        assert "hunter2" not in address.censor(message)


MISTYPED = [
    ["admin:hunter2@127.0.0.1:9/0"],
    ["rtsp:/admin:hunter2@127.0.0.1:9/"],
    ["rtsp//admin:hunter2@127.0.0.1:9/"],
    ["rstp://admin:hunter2@127.0.0.1:9/"],
    ["rtsp://admin:hunter2"],
    ["rtsp://admin/hunter2@127.0.0.1:9/"],
    ["rtsp://admin:12/hunter2@my camera/"],
    ["127.0.0.1:9/v.cgi?pwd=hunter2"],
    ["rtsp://admin:my", "hunter2@127.0.0.1:9/"],
    ["http://127.0.0.1:9/v.cgi?pwd=my", "hunter2"],
]


@pytest.mark.parametrize("sources", MISTYPED)
def test_a_mistyped_address_is_named_by_its_number(exported, sources):
    with Detector(exported("shapes")) as detector, pytest.raises(YoloEdgeError, match=r"^source \d") as caught:
        Pipeline(detector, sources)
    assert "hunter2" not in str(caught.value)


def test_an_address_in_the_wrong_place_is_not_repeated(exported, tmp_path):
    url, model = "rtsp://admin:hunter2@127.0.0.1:9/", exported("shapes")
    mistakes = [url, model], [model, "--iou", url], [model, model, "--save", url], [model, f"--json={url}"]
    runs = [("detect", arguments) for arguments in mistakes] + [("bench", [model, "--source", url[7:]])]
    for name, arguments in runs:
        result = command(name, *arguments, cwd=str(tmp_path))
        assert result.returncode and "hunter2" not in result.stderr and "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("encoding, end", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_sources_from_a_file(tmp_path, encoding, end):
    lines = ["# cameras", "", " rtsp://a:b#c@camera/1 ", "'usb://0'", "clips/é.mp4", "/dev/video1", "gst:videotestsrc"]
    (tmp_path / "list").write_bytes(end.join(lines).encode(encoding))
    expected = ["rtsp://a:b#c@camera/1", "usb://0", str(tmp_path / "clips/é.mp4"), "/dev/video1", "gst:videotestsrc"]
    assert read_sources(tmp_path / "list") == expected
