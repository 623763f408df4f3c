"""Board facts, sensors and the doctor, on file trees."""

import shutil

import pytest

from tests.board.boards import BOARDS, THERMAL, jetson, make_unreadable, v100, write_tree
from tests.support import command
from yolo_edge.jetson import doctor
from yolo_edge.jetson.board import read_board
from yolo_edge.jetson.doctor import Probe, diagnose
from yolo_edge.jetson.sensors import Reading, Sensors

EXPECTED = {
    "Nano": ("4.6", 1),
    "TX2": ("4.6", 4),
    "Xavier NX": ("5.1", 1),
    "AGX Xavier": ("5.1", 1 + 2 + 3 + 4 + 5 + 6),
    "AGX Orin": ("6.1 or 6.2", 1 + 2 + 3),
    "Orin Nano": ("7.2", 1),
    "AGX Thor": ("7.0", 1 + 2 + 3),
}


@pytest.mark.parametrize("name", sorted(BOARDS))
def test_each_board_and_its_sensors(tmp_path, name):
    (jetpack, watts), (_, l4t, cuda, mode, megabytes, *_) = EXPECTED[name], BOARDS[name]
    assert read_board(jetson(tmp_path, name)) == (f"Jetson {name}", l4t, jetpack, cuda, mode, megabytes, 1024, 2048)
    assert Sensors(tmp_path).read() == pytest.approx((watts, 51.25, 921.6, 1479, False))


def test_a_v100_server_is_not_a_jetson(tmp_path):
    assert read_board(v100(tmp_path)) == (None, None, None, "12.6", None, 64000, 1024, 2048)
    assert Sensors(tmp_path).read() == (None,) * 5


@pytest.mark.parametrize("name", sorted(BOARDS))
def test_unreadable_and_missing_sensors_give_nothing_rather_than_a_wrong_figure(tmp_path, name):
    make_unreadable(jetson(tmp_path, name), f"{THERMAL}/thermal_zone1/temp")
    make_unreadable(
        tmp_path, "sys/bus/i2c/devices/*/**/" + ("in_power0_input" if name in ("Nano", "TX2") else "curr1_input")
    )
    shutil.rmtree(str(tmp_path / "sys/class/devfreq"))
    assert Sensors(tmp_path).read() == Reading(None, 45.5, None, 1479, False)


def test_a_container_that_hides_the_device_tree(tmp_path):
    shutil.rmtree(str(jetson(tmp_path, "AGX Orin") / "proc/device-tree"))
    (tmp_path / "usr/sbin/nvpmodel").unlink()
    assert read_board(tmp_path)[:5] == ("Jetson of unknown model", "36.4.7", "6.1 or 6.2", "12.6", None)


@pytest.mark.parametrize("file", [f"{THERMAL}/cooling_device0/cur_state", "sys/class/hwmon/hwmon1/oc3_event_cnt"])
def test_throttling_by_heat_or_by_current(tmp_path, file):
    sensors = Sensors(write_tree(jetson(tmp_path, "Orin Nano"), {"sys/class/hwmon/hwmon1/oc3_event_cnt": 7}))
    assert not sensors.read().throttled
    write_tree(tmp_path, {file: 8})
    assert sensors.read().throttled


@pytest.fixture
def examine(tmp_path, monkeypatch):
    """The doctor's verdict on a healthy Nano, but for the given answers and files."""
    files = {"include/NvInferVersion.h": "#define NV_TENSORRT_MAJOR 8", "usr/local/cuda/bin/nvcc": "#!/bin/sh"}
    write_tree(jetson(tmp_path, "Nano"), {**files, "usr/lib/python3.6/dist-packages/tensorrt/__init__.py": ""})
    (tmp_path / "usr/local/cuda/bin/nvcc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "usr/local/cuda/bin"))
    monkeypatch.setenv("TENSORRT_INCLUDE_DIR", str(tmp_path / "include"))

    def verdict(files=(), **changes):
        answers = {
            "GPU": Probe("NVIDIA Tegra X1, sm_53"),
            "TensorRT": Probe("8.2.1.8"),
            "OpenCV": Probe("4.1.1 with GStreamer"),
        }
        answers = {doctor._PROBES[name]: answer for name, answer in dict(answers, **changes).items()}
        monkeypatch.setattr(doctor, "probe", lambda program: answers.get(program, Probe(None, "not installed")))
        return diagnose(write_tree(tmp_path, dict.fromkeys(files, "")))

    return verdict


def test_a_healthy_board(examine):
    facts, faults, can_detect = examine()
    assert can_detect and not faults
    wanted = {
        "board": "Jetson Nano",
        "JetPack": "4.6 (L4T 32.7.6)",
        "CUDA": "10.2",
        "TensorRT": "8.2.1.8",
        "power mode": "MAXN",
        "fast": "FP16",
    }
    assert wanted.items() <= dict(facts).items() and "3956 MB" in dict(facts)["memory"]
    assert dict(examine(GPU=Probe("Tesla V100, sm_70")).facts)["fast"] == "FP16, INT8"


@pytest.mark.parametrize(
    "changes, fix",
    [
        ({"TensorRT": Probe(None, "No module named 'tensorrt'")}, "/usr/bin/python3.6 -m venv --system-site-packages"),
        ({"OpenCV": Probe("4.10.0 without GStreamer")}, "pip uninstall opencv-python"),
        ({"GPU": Probe(None, "this machine has no NVIDIA GPU driver"), "files": [".dockerenv"]}, "--runtime nvidia"),
        ({"GPU": Probe(None, "the package pycuda is not installed"), "files": [".dockerenv"]}, "pip install"),
        ({"TensorRT": Probe("10.3.0")}, "set TENSORRT_INCLUDE_DIR"),
    ],
)
def test_each_usual_fault_gets_its_fix(examine, changes, fix):
    ((_, given),) = examine(**changes).faults
    assert fix in given


def test_nvcc_off_the_path(examine, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert [fix for _, fix in examine().faults] == ["export PATH=/usr/local/cuda/bin:$PATH"]


def test_sensors_for_root_only(examine, tmp_path):
    make_unreadable(tmp_path, "sys/bus/i2c/devices/*/*/in_power*")
    assert [fix for _, fix in examine().faults] == ["run it with sudo"]


def test_an_import_that_crashes_is_survived():
    assert doctor.probe("import os; os.kill(os.getpid(), 4)") == (None, "it crashes with signal 4")


def test_the_command_on_this_machine():
    result = command("doctor")
    assert result.returncode == 0 and all(f"\n{name} " in result.stdout for name in ("Python", "TensorRT", "OpenCV"))
