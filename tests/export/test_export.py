"""The export's options, its self-check, and the safety of earlier outputs."""

import functools
import hashlib
import http.server
import logging
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from tests.export.models import HEAD, cfg, darknet_files, heads_of, model_of, random_images, randomize, run_graph
from tests.support import SAMPLE, assert_same_objects, command, contents, data, rows_of, scene
from yolo_edge import Detector, YoloEdgeError
from yolo_edge.cli import export as export_command
from yolo_edge.export import HeadSpec, Nms, export_file, export_module, passes
from yolo_edge.export.passes import editing
from yolo_edge.export.readers import download
from yolo_edge.runtime.frames import as_frame
from yolo_edge.runtime.host.postprocess import Postprocessor
from yolo_edge.runtime.host.preprocess import Preprocessor

WEIGHTS = SAMPLE / "shapes.weights"


def test_the_graph_has_no_batch_norm_and_a_fusable_mish(exported):
    nodes = onnx.load(exported("shapes")).graph.node
    makers = {node.output[0]: node for node in nodes}
    assert "BatchNormalization" not in {node.op_type for node in nodes}
    products = [node for node in nodes if node.op_type == "Mul" and not node.name.startswith("decode/")]
    assert len(products) == (SAMPLE / "shapes.cfg").read_text().count("mish")
    for product in products:
        source, tanh = (makers[name] for name in product.input)
        softplus = makers[tanh.input[0]]
        assert (source.op_type, softplus.op_type, tanh.op_type, softplus.input) == (
            "Conv",
            "Softplus",
            "Tanh",
            source.output,
        )


def test_any_consumer_gets_boxes_from_the_graph(exported):
    image, truth = scene(1, (192, 128))
    images = np.stack([image, image[:, ::-1], image])[..., ::-1].transpose(0, 3, 1, 2) / np.float32(255)
    (rows,) = run_graph(str(exported("shapes-batch")), images)
    best = rows[2, (rows[2, :, 4:5] * rows[2, :, 5:]).argmax(axis=0)]
    np.testing.assert_allclose(
        np.hstack([best[:, :2] - best[:, 2:4] / 2, best[:, :2] + best[:, 2:4] / 2]), truth[:, :4], atol=6
    )


def test_kept_classes_have_their_original_ids_names_and_scores(exported):
    with Detector(exported("shapes")) as whole, Detector(exported("shapes-subset")) as subset:
        expected, found = rows_of(whole(scene(1)[0])), subset(scene(1)[0])
    assert sorted(found.names) == ["circle", "triangle"]
    assert_same_objects(rows_of(found), expected[expected[:, 5] != 1])
    filters = {
        tensor.dims[0] for tensor in onnx.load(exported("shapes-subset")).graph.initializer if len(tensor.dims) == 4
    }
    assert 3 * 7 in filters


def test_classes_are_cut_after_a_head_that_is_not_a_plain_convolution(tmp_path):
    weights = darknet_files(tmp_path, cfg(head=HEAD.replace("linear", "leaky")))
    whole, subset = export_file(weights, tmp_path / "a.onnx"), export_file(weights, tmp_path / "b.onnx", classes=[1])
    images = random_images(model_of(whole))
    np.testing.assert_allclose(
        heads_of(subset, images)[0], np.delete(heads_of(whole, images)[0], [5, 12], 1), atol=1e-6
    )


def test_dropping_levels_leaves_the_others_unchanged(tmp_path):
    source = data("models/pytorch/scaled-yolov4-p7.pt")
    whole, pruned = (export_file(source, tmp_path / f"{n}.onnx", size=(256, 128), drop_levels=n) for n in (0, 2))
    images = random_images(model_of(whole))
    assert model_of(pruned).heads == model_of(whole).heads[:3]
    assert len(onnx.load(pruned).graph.initializer) < 0.9 * len(onnx.load(whole).graph.initializer)
    for kept, expected in zip(heads_of(pruned, images), heads_of(whole, images)):
        np.testing.assert_array_equal(kept, expected)


@pytest.mark.parametrize("camera, size", [((1920, 1080), (160, 96)), ((480, 640), (128, 160)), ((9, 9), (160, 160))])
def test_the_size_follows_the_camera(tmp_path, camera, size):
    model = model_of(export_file(WEIGHTS, tmp_path / "model.onnx", camera=camera))
    assert (model.width, model.height) == size


def test_a_camera_whose_frames_are_mostly_padding_is_told_once(tmp_path, caplog):
    weights = darknet_files(tmp_path, cfg(net="letter_box=1"))
    with Detector(export_file(weights, tmp_path / "model.onnx", size=(32, 32))) as detector:
        detector([np.zeros((height, 64, 3), np.uint8) for height in [60] * 40 + [36] * 40 + [20] * 40])
    assert [message for message in caplog.messages if "padding" in message] == [
        "44% of the network's input is padding; to save most of that work, export with --camera 64x36"
    ]


def test_the_cpus_shortcuts_give_the_plain_graphs_boxes(exported):
    image, model = scene(1)[0], model_of(exported("shapes"))
    heads = heads_of(exported("shapes"), Preprocessor(model)([as_frame(image)]))
    with Detector(exported("shapes"), conf=0.001) as detector:
        expected, found = Postprocessor(model)([head[0] for head in heads], detector.settings), detector(image)
    assert len(found) > 5 and found.class_ids.tolist() == expected.classes.tolist()
    np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-4)


def test_the_nms_rule_and_decode_travel_with_the_export(tmp_path):
    export = export_file(WEIGHTS, tmp_path / "model.onnx", beta=1.0, decode="squared")
    assert (Detector(export).settings.beta, Detector(export, nms="iou").settings.beta) == (1, 0)
    assert {(head.decode, head.scale_xy) for head in model_of(export).heads} == {("squared", 2)}


@pytest.mark.parametrize(
    "options, message",
    [
        ({"size": (200, 120)}, "multiples of 16; try --size 192x112 or 208x128"),
        ({"size": (0, 0)}, "try --size 16x16"),
        ({"size": (16000, 16)}, "too large"),
        ({"batch": 1000}, "a batch of 1 to 256"),
        ({"classes": ["sqare"]}, "no class 'sqare'; .*square"),
        ({"classes": []}, "empty"),
        ({"size": "large"}, "size is a whole number, or a width and a height"),
        ({"size": (192, 128), "camera": (640, 480)}, "give --size 192 with it"),
        ({"drop_levels": 2}, "has 2 levels"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(YoloEdgeError, match=message):
        export_file(WEIGHTS, tmp_path / "model.onnx", **options)


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 64, 8, 8), nn.BatchNorm2d(64), nn.GELU())
        self.gate, self.head, self.for_training = nn.Linear(64, 64), nn.Conv2d(64, 12, 1), nn.Linear(2, 2)

    def forward(self, x):
        x = self.body(x)
        return [self.head(x * self.gate(x.mean((2, 3))).view(x.shape[0], -1, 1, 1).sigmoid())]


def test_a_users_own_module(tmp_path):
    module, heads = randomize(Own()).train(), [HeadSpec(8, [(10, 20), (30, 15)])]
    options = {"names": ["thing"], "size": (64, 32), "rule": Nms("diou", 1.0), "batch": 4}
    export = export_module(module, tmp_path / "own.onnx", heads=heads, **options)
    assert module.training and Detector(export).settings.beta == 1
    images = random_images(model_of(export), 3)
    np.testing.assert_allclose(
        heads_of(export, images)[0], module.eval()(torch.from_numpy(images))[0].detach(), atol=1e-5
    )
    with pytest.raises(YoloEdgeError, match="names is a list in the order"):
        export_module(module, export, heads=heads, **{**options, "names": {0: "thing"}})
    with pytest.raises(YoloEdgeError, match=r"are \[\(12, 4, 8\)\], but their description gives \[\(12, 2, 4\)\]"):
        export_module(module, export, heads=[HeadSpec(16, heads[0].anchors)], **options)


def test_an_export_that_differs_from_the_module_replaces_nothing(tmp_path, monkeypatch):
    def miscompile(graph):
        conv = editing.nodes(graph, "Conv")[5]
        conv.replace_input_with(1, editing.constant(graph, editing.array(conv, 1) * np.float32(1.01)))

    export_file(WEIGHTS, tmp_path / "model.onnx")
    before = contents(tmp_path)
    monkeypatch.setattr(passes, "PASSES", (*passes.PASSES, miscompile))
    with pytest.raises(YoloEdgeError, match="differ from the original model's"):
        export_file(WEIGHTS, tmp_path / "model.onnx")
    assert contents(tmp_path) == before and len(list(tmp_path.iterdir())) == 2


def test_an_export_killed_while_writing_leaves_the_earlier_one_whole(tmp_path):
    export_file(WEIGHTS, tmp_path / "model.onnx", size=(64, 64))
    before = contents(tmp_path)
    program = "import os, sys; from yolo_edge.export import export_file; "
    program += "os.fsync = lambda _: os.kill(os.getpid(), 9); export_file(*sys.argv[1:])"
    assert subprocess.call([sys.executable, "-c", program, WEIGHTS, tmp_path / "model.onnx"]) == -9
    assert contents(tmp_path) == before


def test_without_tensorrt_it_names_the_command_for_the_board(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("yolo_edge.cli.export.installed_libraries", list)
    export_command.main([str(WEIGHTS), "--fp16", "--size", "192x128", "-o", str(tmp_path / "my model.onnx")])
    messages = capsys.readouterr().err
    assert messages.endswith("yolo-export 'my model.onnx' --fp16\n")
    assert all(
        words in messages
        for words in ("Darknet", "width 192, height 128", "3: circle", "strides 8, 16", "DIoU", "GFLOPs")
    )


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([WEIGHTS], "shapes.onnx, which is not an export of yolo-edge"),
        (["shapes.trt", "--size", "320"], "--size applies to the trained model"),
        (["shapes.onnx", "--size", "320"], "shapes.onnx: it is damaged, or is not an ONNX file"),
        ([WEIGHTS, "-o", "model.trt"], "ends in .onnx"),
        ([WEIGHTS, "-o", "shapes.onnx/model.onnx"], "shapes.onnx: File exists"),
        ([WEIGHTS, "--conf", "0.5"], "only with --for"),
        ([WEIGHTS, "--onnx-only", "--workspace", "512"], "--workspace applies to the engine"),
        ([WEIGHTS, "--onnx-only", "--fp16"], "--fp16 applies to the engine"),
        ([WEIGHTS, "--onnx-only", "--no-plugin"], "--no-plugin applies to the engine"),
        (["shapes.onnx", "--int8", "--fp16"], "--fp16 does not go with --int8"),
        (["missing.pt"], "missing.pt does not exist"),
    ],
)
def test_mistakes_give_one_line_and_lose_nothing(tmp_path, arguments, message):
    (tmp_path / "shapes.onnx").write_text("theirs")
    result = command("export", *arguments, cwd=tmp_path)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and message in line and contents(tmp_path) == {"shapes.onnx": b"theirs"}


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves the sample on loopback, and lists the requests."""
    requests = []
    handler = type(
        "Handler", (http.server.SimpleHTTPRequestHandler,), {"log_request": lambda self, *_: requests.append(self.path)}
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=SAMPLE)) as running:
        threading.Thread(target=running.serve_forever).start()
        yield f"http://127.0.0.1:{running.server_port}", requests
        running.shutdown()


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_release_is_downloaded_once_with_its_licence(server, monkeypatch, tmp_path, caplog):
    (address, requests), names = server, ["shapes.weights", "shapes.cfg", "shapes.names"]
    files = {f"{address}/{name}": sha256(SAMPLE / name) for name in names}
    monkeypatch.setitem(download.RELEASES, "sample", download.Release("MIT", files))
    with caplog.at_level(logging.INFO, "yolo_edge"):
        for _ in range(2):
            assert model_of(export_file("sample", tmp_path / "model.onnx")).names[0] == "circle"
    assert requests == [f"/{name}" for name in names] and "licensed as: MIT" in caplog.text


@pytest.mark.parametrize("name, message", [("shapes.weights", "SHA-256"), ("gone.weights", "cannot download")])
def test_a_wrong_download_is_not_kept(server, monkeypatch, tmp_path, name, message):
    monkeypatch.setitem(download.RELEASES, "sample", download.Release("MIT", {f"{server[0]}/{name}": "0" * 64}))
    with pytest.raises(YoloEdgeError, match=message):
        export_file("sample", tmp_path / "model.onnx")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_the_pinned_checksums_are_those_of_the_reference_files():
    for release in download.RELEASES.values():
        for address, pinned in release.files.items():
            (path,) = data("models").rglob(address.rpartition("/")[2])
            assert sha256(path) == pinned
