"""The commands on an emulated board, each in new processes as users run them."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import REAL_MODELS, assert_matches_reference, command, contents, write_labelled_scene, write_video
from yolo_edge import Detector
from yolo_edge.model import description
from yolo_edge.runtime.builder import build_engine

# Notes each step's process, and which of the earlier ones are still there.
WATCH = """
import os
from tests.doubles import tensorrt_builder, tensorrt_runtime
def watched(owner, name, then=lambda *_: None):
    method = getattr(owner, name)
    def call(*arguments):
        with open(os.environ["STEPS"], "a+") as steps:
            steps.seek(0)
            alive = [line for line in steps if os.path.exists("/proc/" + line.split()[1])]
            print(name, os.getpid(), len(alive), file=steps)
        then(*arguments)
        return method(*arguments)
    setattr(owner, name, call)
def on_build(then):
    watched(tensorrt_builder.Builder, "build_serialized_network", then)
def on_check(then):
    watched(tensorrt_runtime.Runtime, "deserialize_cuda_engine", then)
"""


@pytest.fixture
def steps(tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("steps") / "steps"
    monkeypatch.setenv("STEPS", str(path))
    return lambda: [line.split() for line in path.read_text().splitlines()] if path.exists() else []


@pytest.mark.parametrize("name", REAL_MODELS)
def test_the_main_job_on_a_nano(board, emulator, use_tensorrt, exported, tmp_path, name):
    board("8.2.1")
    emulator.become("jetson 53")
    result = command("export", exported(name), "-o", tmp_path)
    assert (result.returncode, result.stdout) == (0, f"{tmp_path / name}.trt\n"), result.stderr
    use_tensorrt("8.2.1")
    assert description.load(tmp_path / f"{name}.trt")[1].engine.plugin
    assert_matches_reference(lambda conf: Detector(tmp_path / f"{name}.trt", conf=conf), name)


def test_each_build_has_ended_before_its_check_and_a_crash_in_the_plugin_is_survived(
    board, exported, steps, tmp_path, caplog
):
    crash = "on_check(lambda _, plan: b'HWC8' in plan and os.kill(os.getpid(), 11))"
    board("8.5.2", f"{WATCH}\non_build(lambda *_: None)\n{crash}")
    plan, described = description.load(build_engine(exported("shapes"), tmp_path / "model.trt", precision="fp16"))
    assert [(step[:5], alive) for step, _, alive in steps()] == [("build", "0"), ("deser", "0")] * 2
    assert len({os.getpid(), *(int(process) for _, process, _ in steps())}) == 5
    assert pickle.loads(plan)["plugin"] is None and "SIGSEGV" in described.engine.plugin_note
    assert "going on without the plugin" in caplog.text


def test_a_build_killed_for_lack_of_memory_is_explained_and_not_tried_again(board, exported, steps, tmp_path):
    board(
        "8.5.2",
        f"{WATCH}\non_build(lambda _, __, config: config.workspace > 128 << 20 and os.kill(os.getpid(), 9))",
    )
    assert command("export", exported("shapes"), "--workspace", 128, "-o", tmp_path).returncode == 0
    before = contents(tmp_path)
    result = command("export", exported("shapes"), "--fp16", "-o", tmp_path)
    assert result.returncode == 1 and "memory ran out" in result.stderr and "--workspace" in result.stderr
    assert contents(tmp_path) == before and len(steps()) == 2


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_command_leaves_no_build_running(board, exported, steps, tmp_path, stop):
    board("8.2.1", f"{WATCH}\nimport time\non_build(lambda *_: time.sleep(300))")
    start = "from yolo_edge.cli.export import main; main()"
    with subprocess.Popen([sys.executable, "-c", start, str(exported("shapes")), "-o", str(tmp_path)]) as process:
        while not steps():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(stop)
    builder, deadline = Path("/proc", steps()[0][1]), time.monotonic() + 30
    while builder.exists() and os.path.exists(str(builder / "cwd")):  # a zombie has no working folder
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert not list(tmp_path.iterdir())


def test_every_command_under_an_ascii_locale(board, emulator, exported, tmp_path, monkeypatch):
    board("8.2.1")
    emulator.become("jetson 72")
    folder = tmp_path / "données"
    (folder / "images").mkdir(parents=True)
    shutil.copyfile(str(exported("shapes-batch")), str(folder / "modèle.onnx"))
    text = description.description_path(exported("shapes-batch")).read_text()
    (folder / "modèle.onnx.json").write_text(text.replace('"square"', '"carré"'), encoding="utf-8")
    write_labelled_scene(1, folder / "images/été.png", folder / "images/été.txt")
    write_video(folder / "vidéo.avi", 3)
    (folder / "liste.txt").write_text("images/été.png\n", encoding="utf-8")
    (folder / "data.yaml").write_text("val: liste.txt\nnames: [circle, carré, triangle]\n", encoding="utf-8")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("LC_ALL", "C")

    def run(*arguments):
        result = command(*arguments, encoding="utf-8")
        assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
        return result.stdout

    assert run("export", "modèle.onnx", "--fp16") == "modèle.trt\n"
    assert "1 carré" in run("detect", "modèle.trt", "images", "vidéo.avi", "--save", "résultats")
    assert sorted(path.stem for path in (folder / "résultats").iterdir()) == ["vidéo", "été"]
    assert json.loads(run("detect", "modèle.trt", "images", "--json", "-"))["source"] == "images/été.png"
    assert "carré" in run("evaluate", "modèle.trt", "--data", "data.yaml", "--json", "précision.jsonl")
    assert "modèle.trt" in run("bench", "modèle.trt", "--runs", 1, "--source", "vidéo.avi", "--json", "vitesse.jsonl")
    assert "modèle" in run("report", "vitesse.jsonl", "précision.jsonl")
    assert "Emulated GPU" in run("doctor")
