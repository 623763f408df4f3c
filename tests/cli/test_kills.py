"""Each command that writes is killed at seeded moments, and every earlier file must still be whole.

A kill by the clock would nearly always miss the few steps that matter. So a moment is one of the command's own calls
that change a file, and the process gets a real SIGKILL just before it.
"""

import json
import random
import shutil
import signal
import subprocess
import sys
import tempfile

import cv2
import pytest

from tests.support import ROOT, SAMPLE, frame_count, write_labelled_scene, write_video
from yolo_edge.model import description
from yolo_edge.plugins.library import Library

_KILLER = """
import importlib, os, sys
name, remaining, *arguments = sys.argv[1:]
remaining, here = int(remaining), os.getcwd()
def count(event, details):
    global remaining
    writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
    if event == "written" or (writes or event == "os.rename") and os.path.abspath(str(details[0])).startswith(here):
        remaining -= 1
        if not remaining:
            os.kill(os.getpid(), 9)
sys.addaudithook(count)
def counted(function):
    return lambda *given: count("written", ()) or function(*given)
os.write, os.fsync = counted(os.write), counted(os.fsync)
importlib.import_module("yolo_edge." + name).main(arguments)
print("steps:", -remaining)
"""
WEIGHTS = SAMPLE / "shapes.weights"
# The command's module, the arguments of an earlier run, and those of the run that is killed.
RUNS = {
    "export": ("cli.export", f"{WEIGHTS} --onnx-only -o m.onnx", f"{WEIGHTS} --onnx-only -o m.onnx --size 96"),
    "engine": ("cli.export", "shapes.onnx", "shapes.onnx --fp16"),
    "detect": ("cli.detect", *(f"shapes.onnx {n}.avi --save out.mp4 --json out.jsonl" for n in (3, 30))),
    "images": ("cli.detect", "shapes.onnx data --save out", "shapes.onnx data --save out --conf 0.9"),
    "bench": ("cli.bench", *["shapes.onnx shapes.onnx --runs 1 --json results.jsonl"] * 2),
    "evaluate": ("cli.evaluate", *["shapes.onnx shapes.onnx --data data --json results.jsonl"] * 2),
    "report": ("cli.report", "given.jsonl --chart chart.png", "given.jsonl given.jsonl --chart chart.png"),
    "plugins": ("plugins.__main__", "--arch 53 --no-plugin -o lib.so", "--arch 72 --no-plugin -o lib.so"),
}


def assert_whole(path, earlier):
    if path.name == "results.jsonl":
        assert path.read_bytes().startswith(earlier)
    if path.suffix in (".onnx", ".trt"):
        description.load(path)
    elif path.suffix == ".jsonl":
        lines = [json.loads(line) for line in path.read_text().splitlines()]
        assert path.name != "out.jsonl" or len(lines) in (3, 30)
    elif path.suffix == ".mp4":
        assert frame_count(path) in (3, 30)
    elif path.suffix == ".png":
        assert cv2.imread(str(path)) is not None
    elif path.suffix == ".so":
        with tempfile.TemporaryDirectory() as scratch:  # under a name that was loaded before, it would not be read
            Library(str(shutil.copy(path, scratch)))
    elif path.suffix != ".json":
        assert path.read_bytes() == earlier


@pytest.mark.parametrize("run", sorted(RUNS))
def test_every_earlier_file_is_whole_after_a_kill(board, exported, tmp_path, run):
    board("8.5.2")  # 8.2 would remember what its pools need, and so take fewer steps the second time
    name, earlier_arguments, arguments = RUNS[run]
    folder, saved = tmp_path / "work", tmp_path / "saved"
    (saved / "data").mkdir(parents=True)
    description.save(saved / "shapes.onnx", *description.load(exported("shapes")))
    for count in (3, 30):
        write_video(saved / f"{count}.avi", count)
        write_labelled_scene(count, saved / f"data/{count}.png", saved / f"data/{count}.txt")
    shutil.copy(ROOT / "tests/stored/format-1/bench.jsonl", saved / "given.jsonl")
    subprocess.run([sys.executable, "-c", _KILLER, name, "0", *earlier_arguments.split()], cwd=saved, check=True)
    earlier = {path.relative_to(saved): path.read_bytes() for path in saved.rglob("*") if path.is_file()}

    def killed_at(step, afresh=True):
        if afresh:
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(saved, folder)
        program = [sys.executable, "-c", _KILLER, name, str(step), *arguments.split()]
        return subprocess.run(program, cwd=folder, capture_output=True, text=True)

    steps = int(killed_at(0).stdout.rpartition("steps:")[2])
    last_steps = range(max(steps - 2, 1), steps + 1)  # where files are moved into place
    for step in sorted({*random.Random(run).choices(range(1, steps + 1), k=2), *last_steps}):
        assert killed_at(step).returncode == -signal.SIGKILL
        for path, content in earlier.items():
            assert_whole(folder / path, content)
    assert killed_at(0, afresh=False).returncode == 0, "what a kill leaves does not stop the next run"
