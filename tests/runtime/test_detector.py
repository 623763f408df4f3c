"""Detector on ONNX Runtime, and what it checks for both backends."""

import json
import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest

from tests.support import REAL_MODELS, assert_matches_reference, assert_same_objects, command, rows_of, scene
from yolo_edge import Detector, Nv12, YoloEdgeError
from yolo_edge.model import description

IMAGE = scene(1)[0]


@pytest.fixture(scope="module")
def detector(exported):
    with Detector(exported("shapes")) as opened:
        yield opened


@pytest.fixture
def copy(exported, tmp_path):
    for path in (exported("shapes"), description.description_path(exported("shapes"))):
        shutil.copyfile(str(path), str(tmp_path / path.name))
    return tmp_path / "shapes.onnx"


@pytest.mark.parametrize("size", [(320, 240), (1920, 1440), (200, 160)])
def test_boxes_are_in_source_pixels_and_best_first(detector, size):
    image, truth = scene(1, size)
    found = detector(image)
    assert sorted(found.names) == ["circle", "square", "triangle"] and not found.capped
    assert found.scores.tolist() == sorted(found.scores, reverse=True)
    np.testing.assert_allclose(found.xyxy[np.argsort(found.class_ids)], truth[:, :4], atol=0.04 * size[0])


@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models_give_their_frameworks_detections(exported, name):
    assert_matches_reference(lambda conf: Detector(exported(name), conf=conf), name)


def test_an_empty_scene_and_an_empty_list(detector):
    found = detector(np.zeros((2, 2, 3), np.uint8))
    assert (len(found), found.xyxy.shape, found.to_list(), detector([])) == (0, (0, 4), [], [])


def test_each_frame_of_a_list_gets_its_own_result(exported):
    frames = [scene(seed, (300 + 40 * seed, 240))[0] for seed in range(7)]
    with Detector(exported("shapes-batch")) as batched:
        for found, frame in zip(batched(frames), frames):
            assert len(found) == 3
            assert_same_objects(rows_of(found), rows_of(batched(frame)))


def test_other_pixel_formats(detector):
    planar = cv2.cvtColor(IMAGE, cv2.COLOR_BGR2YUV_I420)
    nv12 = Nv12(planar[:240], planar[240:].reshape(2, 120, 160).transpose(1, 2, 0))
    grey = cv2.cvtColor(IMAGE, cv2.COLOR_BGR2GRAY)
    for frame in (nv12, grey, grey[..., None], cv2.cvtColor(IMAGE, cv2.COLOR_BGR2BGRA)):
        assert_same_objects(rows_of(detector(frame)), rows_of(detector(IMAGE)), pixels=5, score=0.2)


def test_reaching_the_limit_is_reported(exported):
    with Detector(exported("shapes"), max_detections=2) as limited:
        assert (len(limited(IMAGE)), limited(IMAGE).capped) == (2, True)


@pytest.mark.parametrize(
    "frame, message",
    [
        (None, "None, as after a failed read"),
        ("dog.jpg", "a str"),
        (IMAGE / 255, "not float64"),
        (IMAGE[:0], "empty"),
        (IMAGE.transpose(2, 0, 1), r"not \(3, 240, 320\)"),
        (IMAGE[None], "as a list"),
        (np.zeros((1, 40000), np.uint8), "at most 32768"),
        (Nv12(np.zeros((7, 4), np.uint8)), "NV12 needs"),
    ],
)
def test_bad_frames_are_refused_by_name(detector, frame, message):
    with pytest.raises(YoloEdgeError, match=message):
        detector(frame)


@pytest.mark.parametrize(
    "options",
    [
        {"conf": 25},
        {"conf": float("nan")},
        {"iou": -1},
        {"nms": "soft"},
        {"beta": 0},
        {"nms": "iou", "beta": 1},
        {"max_detections": 1001},
    ],
)
def test_bad_settings_are_refused_by_name(exported, options):
    with pytest.raises(YoloEdgeError, match=sorted(options)[0]):
        Detector(exported("shapes"), **options)


def test_detections_are_selected_by_mask_slice_or_position(detector):
    found = detector(IMAGE)
    assert [one.name for one in found] == found.names and len(found) == 3
    assert found[found.class_ids == 1].names == ["square"] and len(found[found.scores > 1]) == len(found[[]]) == 0
    assert found[1:].to_list() == found[[1, 2]].to_list() == found.to_list()[1:]
    last = found[-1]
    assert (last.score, last.class_id, last.xyxy.tolist()) == (
        found.scores[2],
        found.class_ids[2],
        found.xyxy[2].tolist(),
    )
    for wrong in (3, (0, 1), None, "circle"):
        with pytest.raises(IndexError):
            found[wrong]


def test_a_setting_holds_from_the_next_call_and_a_wrong_one_changes_nothing(exported):
    with Detector(exported("shapes")) as detector:
        scores = detector(IMAGE).scores
        detector.conf = float(scores[1:].mean())
        assert len(detector(IMAGE)) == 2
        detector.max_detections = 1
        assert len(detector(IMAGE)) == 1
        with pytest.raises(YoloEdgeError, match="conf"):
            detector.conf = 50
        with pytest.raises(AttributeError, match="confidence"):
            detector.confidence = 0.5
        assert detector.conf == float(scores[1:].mean()) and len(detector(IMAGE)) == 1


def test_use_after_close_or_fork(exported):
    opened = Detector(exported("shapes"))
    child = os.fork()
    if not child:
        try:
            opened(IMAGE)
        except YoloEdgeError as error:
            os._exit("fork" not in str(error))
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    opened.close(), opened.close()
    with pytest.raises(YoloEdgeError, match="closed"):
        opened(IMAGE)


def test_neither_torch_nor_onnx_is_loaded(exported):
    program = (
        "import sys, yolo_edge; yolo_edge.Detector(sys.argv[1]); sys.exit(bool({'torch', 'onnx'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", program, str(exported("shapes"))], check=True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_names_edited_on_windows_are_read(copy, encoding):
    beside = description.description_path(copy)
    beside.write_bytes(beside.read_text().replace("circle", "círculo").replace("\n", "\r\n").encode(encoding))
    assert "círculo" in Detector(copy)(IMAGE).names
    cv2.imwrite(str(copy.with_suffix(".png")), IMAGE)
    ascii_only = dict(os.environ, PYTHONIOENCODING="ascii")
    assert r"1 c\xedrculo" in command("detect", copy, copy.with_suffix(".png"), env=ascii_only).stdout


@pytest.mark.parametrize(
    "edit, message",
    [
        (lambda document: document.update(format=3), "needs a newer yolo-edge"),
        (lambda document: document.update(sha256="0"), "describes another file"),
        (lambda document: document.pop("model"), "it has no 'model'"),
        (lambda document: document["model"].update(names=["one"]), "a name for each class"),
        (lambda document: document["model"]["names"].insert(0, "background"), "3 in all and in order, but has 4"),
        (lambda document: document["model"].update(names="a,b"), "names must be a list"),
        (lambda document: document["model"].update(names={"0": "a", "1": "b", "2": "c"}), "names must be a list"),
        (lambda document: document["model"].update(names=[10, 20, 50]), r"names\[0\] must be text"),
        (lambda document: document["model"]["nms"].update(multi_label="false"), "multi_label must be true or false"),
        (lambda document: document["model"]["nms"].update(evaluation_iou=65), "evaluation_iou from 0 to 1"),
        (lambda document: document["model"]["nms"].update(conf=0.5), "nms must be an object with the keys kind"),
        (lambda document: document["model"]["heads"][0].update(stride=[8]), "stride must be a pair"),
        (lambda document: document["model"].update(width="wide"), "cannot read"),
        (lambda document: document["model"]["heads"][0].update(decode="distance"), "a decode among"),
    ],
)
def test_a_wrong_description_is_refused(copy, edit, message):
    beside = description.description_path(copy)
    document = json.loads(beside.read_text())
    edit(document)
    beside.write_text(json.dumps(document))
    with pytest.raises(YoloEdgeError, match=message):
        Detector(copy)


@pytest.mark.parametrize("length, message", [(200000, "nested too deeply"), (17 << 20, "over 16 MB")])
def test_a_description_past_the_limits(copy, length, message):
    description.description_path(copy).write_text("[" * length)
    with pytest.raises(YoloEdgeError, match=message):
        Detector(copy)


def test_control_characters_in_edited_names_are_escaped(copy):
    beside = description.description_path(copy)
    beside.write_text(beside.read_text().replace("circle", r"\u001b[2J\ud800"))
    assert r"\x1b[2J\ud800" in Detector(copy)(IMAGE).names


def test_a_missing_description_is_named(copy):
    description.description_path(copy).unlink()
    with pytest.raises(YoloEdgeError, match=r"shapes\.onnx\.json is missing; copy it"):
        Detector(copy)
