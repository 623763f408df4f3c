"""The size to which a frame may be scaled, and what a detector makes of a scaled frame."""

import itertools

import cv2
import numpy as np
import pytest

from tests.support import assert_same_objects, rows_of, scene
from yolo_edge import Detector, Region
from yolo_edge.model.geometry import place
from yolo_edge.runtime.views.framing import Framing, Scaled
from yolo_edge.video.scaling import scaled_size

FULL_HD = 1920, 1080


@pytest.fixture
def detector(exported):
    with Detector(exported("shapes-batch"), conf=0.5) as opened:
        yield opened


@pytest.fixture
def framing(detector):
    def make(size, region=None, tiles=None, resize="letterbox", network=(640, 640)):
        model = detector.model._replace(resize=resize, width=network[0], height=network[1])
        return Framing(model, size, region and Region(region), tiles)

    return make


@pytest.mark.parametrize(
    "size, choices, scaled",
    [
        (FULL_HD, {}, (640, 360)),
        (FULL_HD, {"resize": "darknet-letterbox", "network": (416, 416)}, (416, 234)),
        (FULL_HD, {"resize": "stretch", "network": (416, 416)}, (416, 416)),
        ((1920, 400), {"resize": "stretch"}, (640, 400)),
        ((1001, 1501), {}, (432, 640)),
        ((800, 600), {}, None),
        ((320, 240), {}, None),
        ((7680, 4320), {"network": (320, 192)}, (480, 270)),
        (FULL_HD, {"region": "0,0,1280,720"}, (960, 540)),
        (FULL_HD, {"region": "0,0,640,360"}, None),
        (FULL_HD, {"region": "2000,0,2100,100"}, None),
        (FULL_HD, {"tiles": "auto"}, None),
        ((3840, 2160), {"tiles": (2, 2)}, (1184, 666)),
    ],
    ids=str,
)
def test_the_size_that_is_asked_for(framing, size, choices, scaled):
    assert scaled_size(framing(size, **choices)) == scaled


def test_the_width_of_a_sideways_video_is_rounded_as_it_is_stored(framing):
    assert scaled_size(framing((1001, 1501)), is_sideways=True) == (640, 428)


@pytest.mark.parametrize("resize", ["letterbox", "darknet-letterbox", "stretch"])
def test_every_view_keeps_its_grid_and_the_pixels_that_the_network_takes(framing, resize):
    sizes = FULL_HD, (1081, 1921), (4000, 701), (4096, 3000), (9000, 180)
    regions, scaled_count = (None, "0.11,0.2,0.93,0.87", "0,0.5,1,1"), 0
    for size, region, tiles in itertools.product(sizes, regions, (None, "auto", (2, 1), (3, 2))):
        own = framing(size, region, tiles, resize, (320, 192))
        small = scaled_size(own) or size
        scaled_count += small != size
        (crop, windows), (small_crop, small_windows) = own.windows(size), own.windows(small)
        assert len(windows) == len(small_windows) and small[0] <= size[0] and small[1] <= size[1]
        for view, small_view in zip(windows or [crop], small_windows or [small_crop]):
            spot = place(resize, (320, 192), view.size)
            taken = np.minimum((spot.width, spot.height), view.size)
            assert (np.array(small_view.size) >= taken).all(), (size, region, tiles)
    assert scaled_count > 30


def scaled(image, framing):
    return Scaled(cv2.resize(image, scaled_size(framing)), framing)


def test_a_scaled_frame_keeps_its_framing_when_the_detectors_changes(detector):
    image = scene(1, FULL_HD)[0]
    whole, frame = detector(image), scaled(image, Framing(detector.model, FULL_HD, None, None))
    detector.region, detector.tiles = "0,0,0.1,0.1", "3x3"
    assert len(whole) == 3
    assert_same_objects(rows_of(detector(frame)), rows_of(whole))


def test_boxes_end_at_the_regions_own_edge(detector):
    framing = Framing(detector.model, FULL_HD, Region("0,0,1682,1080"), None)  # through the third shape
    assert detector(scaled(scene(1, FULL_HD)[0], framing)).xyxy[:, 2].max() == 1682


def test_the_notices_name_the_sources_own_size(exported, caplog):
    with Detector(exported("yolov5n")) as detector:
        frame = scaled(np.zeros((2160, 3840, 3), np.uint8), Framing(detector.model, (3840, 2160), None, None))
        for _ in range(30):  # Each upload counts, with no need to run it.
            detector.upload([frame])
    assert "3840x2160 pixels are shrunk 6.0 times" in caplog.text and "--camera 3840x2160" in caplog.text
