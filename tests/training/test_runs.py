"""Whole runs: what they learn and write, how they repeat, resume and fail, and what they refuse."""

import csv
import errno
import logging
import shutil
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from tests.export.models import cfg, conv, heads_of, model_of, random_images
from tests.opencv_darknet import run_in_opencv
from tests.support import ROOT, SAMPLE, assert_same_objects, command, data, rows_of, scene, start, write_video
from yolo_edge import Detector, YoloEdgeError
from yolo_edge.evaluation.matching import overlaps
from yolo_edge.export import export_file
from yolo_edge.training import Recipe, learner, loop, train
from yolo_edge.training.folder import RunFolder
from yolo_edge.training.machine import Machine

WEIGHTS, CFG = SAMPLE / "shapes.weights", SAMPLE / "shapes.cfg"
ONE_EPOCH = Recipe(epochs=1)
NAMES = ("circle", "square", "triangle")


def history(export):
    with RunFolder(export).history.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def student(exported, tmp_path_factory):
    """A narrower network, taught from scratch on a video."""
    folder = tmp_path_factory.mktemp("student")
    video, recipe = write_video(folder / "clip.avi", 80), Recipe(epochs=25, mixup=0, zoom=1.2)
    return train(CFG, folder / "s.onnx", video, teacher=exported("shapes"), width=0.5, size=(96, 64), recipe=recipe)


def test_a_student_learns_from_its_teacher(student):
    assert student.accuracy.ap50 > 50 and student.agreement.overall.recall > 50
    assert [own.name for own in student.agreement.classes] == list(NAMES) and student.scarce_classes == []
    losses = [float(row["box_loss"]) for row in history(student.export)]
    assert len(losses) == 25 and losses[-1] < losses[0] / 2
    folder = student.checkpoint.parent
    written = {"s.pt", "s.weights", "s.cfg", "s.names", "history.csv", "curves.png", "samples.jpg", "yolo-train.json"}
    assert {path.name for path in folder.iterdir()} == written
    assert all(cv2.imread(str(folder / name)).std() > 10 for name in ("curves.png", "samples.jpg"))


def test_its_darknet_files_give_the_same_boxes_in_opencv(student):
    weights, image = student.checkpoint.with_suffix(".weights"), scene(3)[0]
    images = cv2.dnn.blobFromImage(image, 1 / 255, (96, 64), swapRB=True)
    rows = np.concatenate(run_in_opencv(weights.with_suffix(".cfg"), weights, images)[1])
    cells, classes = np.nonzero(rows[:, 5:] > 0.25)
    corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2]).clip(0, 1) * (
        320,
        240,
        320,
        240,
    )
    with Detector(student.export, conf=0.25, iou=1) as detector:
        found = rows_of(detector(image))
    assert len(found) >= 3
    expected = np.column_stack([corners[cells], rows[cells, 5 + classes], classes])
    assert_same_objects(found, expected, pixels=0.1, score=2e-3, conf=0.25)


@pytest.mark.parametrize("suffix", [".pt", ".weights"])
def test_its_files_export_alike_and_at_another_size(student, tmp_path, suffix):
    source = student.checkpoint.with_suffix(suffix)
    assert export_file(source, tmp_path / "same.onnx").read_bytes() == student.export.read_bytes()
    assert model_of(tmp_path / "same.onnx") == model_of(student.export)
    with Detector(export_file(source, tmp_path / "other.onnx", size=(96, 80))) as detector:
        image, objects = scene(3)
        assert (overlaps(objects[:, :4], detector(image).xyxy).max(axis=1) > 0.5).all()


@pytest.mark.parametrize(
    "name, options",
    [
        ("pytorch/yolov5-v3.1.pt", {}),
        ("pytorch/yolov7-tiny-narrow.pt", {}),
        ("pytorch/scaled-yolov4-csp-state.pt", {"decode": "squared"}),
        ("yolov5n-upstream.onnx", {}),
    ],
)
def test_every_kind_of_file_is_fine_tuned_and_its_checkpoint_stands_alone(dataset, tmp_path, name, options):
    source = data(f"models/{name}")
    (tmp_path / "in").mkdir()
    for path in source.parent.glob(f"{source.stem}.*"):
        shutil.copy(path, tmp_path / "in")
    classes = ["square", "triangle"]
    arguments = {"size": 64, "classes": classes, "recipe": ONE_EPOCH, **options}
    result = train(tmp_path / "in" / source.name, tmp_path / "a.onnx", dataset, **arguments)
    shutil.rmtree(tmp_path / "in")
    assert model_of(result.export).names == tuple(classes) and not result.checkpoint.with_suffix(".cfg").exists()
    again = train(result.checkpoint, tmp_path / "b.onnx", dataset, classes=classes, recipe=ONE_EPOCH)
    images = random_images(model_of(result.export))
    before, after = (heads_of(export, images)[0] for export in (result.export, again.export))
    assert 0 < np.abs(after - before).mean() < before.std()
    assert again.checkpoint.stat().st_size < 1.01 * result.checkpoint.stat().st_size


def test_grey_models_uneven_pools_reorg_and_every_option_train(dataset, tmp_path):
    body = f"[maxpool]\nsize=2\nstride=1\n[reorg3d]\nstride=2\n{conv(stride=2)}[local_avgpool]\nsize=2\nstride=2"
    (tmp_path / "m.cfg").write_text(cfg(body).replace("channels=3", "channels=1"))
    options = {"dropblock": 0.1, "adversarial": 0.5, "rotation": 10, "label_smoothing": 0.1, "mixed_precision": True}
    result = train(tmp_path / "m.cfg", tmp_path / "m.onnx", dataset, recipe=Recipe(epochs=4, **options))
    first, *_, last = (float(row["objectness_loss"]) + float(row["box_loss"]) for row in history(result.export))
    assert last < first and model_of(result.export).channels == 1


def test_a_killed_run_resumes_and_ends_as_an_unbroken_one(dataset, tmp_path):
    arguments = [WEIGHTS, "--data", dataset, "--size", 64, "--epochs", 6, "--dropblock", 0.1]
    process = start("train", *arguments, "-o", "a.onnx", cwd=tmp_path, stderr=subprocess.PIPE)
    next(line for line in process.stderr if line.startswith("epoch 2/"))
    process.send_signal(signal.SIGSTOP)
    recipe = Recipe(epochs=6, dropblock=0.1)
    with pytest.raises(YoloEdgeError, match="another run is writing"):
        train(WEIGHTS, tmp_path / "a.onnx", dataset, size=64, recipe=recipe)
    process.kill()
    process.communicate()
    with pytest.raises(YoloEdgeError, match=r"unfinished run with another size, epochs.*--restart"):
        train(WEIGHTS, tmp_path / "a.onnx", dataset, size=96, recipe=ONE_EPOCH)

    resumed = command("train", *arguments, "-o", "a.onnx", cwd=tmp_path)
    assert "resuming after epoch" in resumed.stderr and "epoch 2/" not in resumed.stderr
    assert resumed.stdout.endswith("a.onnx\n") and "Too few examples" in resumed.stdout
    unbroken = command("train", *arguments, "-o", "b.onnx", cwd=tmp_path)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes(), unbroken.stderr
    assert len(history(tmp_path / "a.onnx")) == 6


def test_another_seed_gives_another_model_and_the_callers_random_numbers_stay(dataset, tmp_path):
    state = torch.get_rng_state()
    runs = [
        train(WEIGHTS, tmp_path / "a.onnx", dataset, size=64, recipe=Recipe(1, seed=seed)).export.read_bytes()
        for seed in (0, 1)
    ]
    assert runs[0] != runs[1] and torch.equal(state, torch.get_rng_state())


def test_the_workers_that_feed_a_gpu_give_the_same_model(dataset, tmp_path, monkeypatch):
    alone = train(WEIGHTS, tmp_path / "a.onnx", dataset, size=64, recipe=ONE_EPOCH).export.read_bytes()
    monkeypatch.setattr(Machine, "loader_workers", 2)
    assert train(WEIGHTS, tmp_path / "a.onnx", dataset, size=64, recipe=ONE_EPOCH).export.read_bytes() == alone


def test_two_processes_share_one_run(exported, tmp_path):
    script = tmp_path / "run.py"
    script.write_text(
        "import os, torch\nfrom yolo_edge.cli.train import main\nfrom yolo_edge.training.learner import Learner\n"
        "step = Learner.step\n"
        "def recorded(self, batch):\n"
        "    parts = step(self, batch)\n"
        "    torch.save((batch.pixels, list(self.module.parameters())), os.environ['RANK'] + '.pt')\n"
        "    return parts\n"
        "Learner.step = recorded\nmain()"
    )
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    arguments = [
        WEIGHTS,
        "--teacher",
        exported("shapes"),
        "--data",
        write_video(tmp_path / "a.avi", 40),
        "--epochs",
        "2",
    ]
    done = subprocess.run(
        [*launcher, "--nproc-per-node=2", script, *arguments, "--size", "96", "--adversarial", "0.5", "-o", "m.onnx"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("epoch 2/2") == done.stdout.count("model-labelled") == 1
    (pixels, weights), (other_pixels, other_weights) = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert not torch.equal(pixels, other_pixels) and all(map(torch.equal, weights, other_weights, strict=False))
    with Detector(tmp_path / "m.onnx") as detector:
        assert set(detector(scene(1)[0]).names) == set(NAMES)


def test_a_diverged_loss_is_named_in_its_epoch_and_no_export_is_written(dataset, tmp_path, monkeypatch):
    loss = learner.detection_loss
    for factors, symptom in (
        ([1, float("nan")], "1 the loss is no longer finite"),
        ([1] * 3 + [99] * 3, "2 the loss is over"),
    ):
        scales = iter(factors)
        monkeypatch.setattr(learner, "detection_loss", lambda *given, scales=scales: loss(*given) * next(scales))
        with pytest.raises(YoloEdgeError, match=f"diverged: in epoch {symptom}.*--learning-rate below 0.0005"):
            train(WEIGHTS, tmp_path / "a.onnx", dataset, size=64, restart=True)
    assert not (tmp_path / "a.onnx").exists()


def test_a_full_disk_loses_one_epoch(dataset, tmp_path, monkeypatch, caplog):
    write, saves = Path.write_bytes, []

    def fill_up(path, content):
        saves.append(path.name)
        if saves.count("state.pt") == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch, pytest.raises(YoloEdgeError, match=r"state\.pt: No space left"):
        patch.setattr(Path, "write_bytes", fill_up)
        train(WEIGHTS, tmp_path / "a.onnx", dataset, size=64, recipe=Recipe(epochs=2))
    with caplog.at_level(logging.INFO, "yolo_edge"):
        train(WEIGHTS, tmp_path / "a.onnx", dataset, size=64, recipe=Recipe(epochs=2))
    assert "resuming after epoch 1" in caplog.text


def test_memory_does_not_grow_with_the_images(dataset, tmp_path, monkeypatch):
    def stop(*_):
        raise StopIteration(tracemalloc.get_traced_memory()[1])

    monkeypatch.setattr(loop.Loop, "_record", stop)
    peaks = []
    for copies in (1, 1, 5):
        for copy in range(copies):
            shutil.copytree(dataset.parent / "train", tmp_path / "images" / str(copy), dirs_exist_ok=True)
        tracemalloc.start()
        with pytest.raises(StopIteration) as stopped:
            train(WEIGHTS, tmp_path / "a.onnx", tmp_path / "images", size=64, recipe=ONE_EPOCH)
        tracemalloc.stop()
        peaks.append(stopped.value.value)
    assert peaks[2] < peaks[1] + 16 * scene(0)[0].nbytes  # a full batch to validate, of the 96 further images


@pytest.mark.parametrize(
    "damage, message",
    [
        ({"train/3.txt": "0 120 80 40 40"}, r"3\.txt, line 1: coordinates must run from 0 to 1"),
        ({"train/3.txt": "7 0.5 0.5 0.1 0.1"}, r"3\.txt, line 1: the class"),
        ({"val/101.png": "junk"}, r"101\.png"),
    ],
)
def test_bad_data_is_named_before_training(dataset, tmp_path, damage, message):
    shutil.copytree(dataset.parent, tmp_path / "data")
    for name, text in damage.items():
        (tmp_path / "data" / name).write_text(text)
    with pytest.raises(YoloEdgeError, match=message):
        train(WEIGHTS, tmp_path / "a.onnx", tmp_path / "data/data.yaml")
    assert not (tmp_path / "a-training").exists()


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"width": 0.5}, "--width changes the layers"),
        ({"model": CFG, "width": 0}, "--width is a factor"),
        ({"model": CFG, "decode": "squared"}, "new_coords"),
        ({"size": 100}, "multiples of 16"),
        ({"out": "a.pt"}, "ends in .onnx"),
        ({"out": "taken.onnx"}, "not the folder of a run"),
        ({"frames": 50}, "--frames needs --teacher"),
        ({"classes": ["star"]}, "no class 'star'"),
        ({"names": SAMPLE / "shapes.names"}, "names its own classes"),
        ({"data": "clip.avi"}, "is a video.*--teacher"),
        ({"data": "taken-training"}, "no labels.*--teacher"),
        ({"data": "clip.avi", "teacher": "shapes"}, "at least 20 frames"),
        ({"teacher": "shapes-subset", "classes": ["square"]}, "left out of this export"),
        ({"teacher": WEIGHTS}, "make one with: yolo-export"),
        ({"model": "shapes"}, "is an export"),
        ({"recipe": Recipe(epochs=0)}, "epochs is a whole number from 1"),
        ({"recipe": Recipe(mosaic=float("nan"))}, "mosaic is a number from 0 to 1"),
    ],
)
def test_wrong_arguments_are_refused(dataset, exported, tmp_path, monkeypatch, changes, message):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "clip.avi", 5)
    (tmp_path / "taken-training").mkdir()
    shutil.copy(SAMPLE / "scene.jpg", "taken-training")
    given = {key: exported(value) if str(value).startswith("shapes") else value for key, value in changes.items()}
    with pytest.raises(YoloEdgeError, match=message):
        train(**{"model": WEIGHTS, "out": "a.onnx", "data": dataset, **given})


def test_a_run_does_not_replace_the_checkpoint_that_it_starts_from(student, dataset):
    with pytest.raises(YoloEdgeError, match=r"s\.pt, which is an input"):
        train(student.checkpoint, student.export, dataset)


def test_another_tools_folder_with_a_settings_file_is_left_alone(dataset, tmp_path):
    (tmp_path / "a-training").mkdir()
    (tmp_path / "a-training/settings.json").write_text('{"theirs": 1}')
    with pytest.raises(YoloEdgeError, match="not the folder of a run"):
        train(WEIGHTS, tmp_path / "a.onnx", dataset, size=64, recipe=ONE_EPOCH)
    assert [path.read_text() for path in (tmp_path / "a-training").iterdir()] == ['{"theirs": 1}']


def test_a_model_without_anchors_is_refused(dataset, tmp_path):
    with pytest.raises(YoloEdgeError, match=r"has no anchors.*--teacher"):
        train(data("models/pytorch/yolov5nu-narrow.pt"), tmp_path / "a.onnx", dataset)


def test_a_checkpoint_of_format_1_exports_and_a_later_or_damaged_one_is_refused(tmp_path):
    stored = ROOT / "tests/stored/checkpoint-1/model.pt"
    model = model_of(export_file(stored, tmp_path / "a.onnx"))
    assert (model.names, model.width, model.heads[0].scale_xy) == (NAMES, 48, 2)
    checkpoint = torch.load(stored)
    for change, message in (({"yolo_edge_checkpoint": 2}, "later release"), ({"state": {}}, "not a checkpoint as")):
        torch.save({**checkpoint, **change}, tmp_path / "changed.pt")
        with pytest.raises(YoloEdgeError, match=message):
            export_file(tmp_path / "changed.pt", tmp_path / "b.onnx")
