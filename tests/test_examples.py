import importlib.util
import subprocess
import sys

import pytest

from tests.support import ROOT, need, write_video


@pytest.mark.parametrize(
    "name, sources, last",
    [("opencv_loop", 1, "triangle"), ("several_cameras", 2, "state='finished'"), ("tracking", 2, "5 [0, 1, 2]")],
)
def test_the_examples(exported, tmp_path, name, sources, last):
    need(name != "tracking" or importlib.util.find_spec("trackers"), "supervision and trackers")
    videos = [write_video(tmp_path / f"{number}.avi", 6, seed=1) for number in range(sources)]
    program = [sys.executable, ROOT / "examples" / f"{name}.py", exported("shapes"), *videos]
    lines = subprocess.check_output(program, text=True).splitlines()
    assert len(lines) >= 6 * sources and last in lines[-1]
