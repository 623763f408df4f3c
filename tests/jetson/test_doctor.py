"""yolo-doctor: its verdicts on file trees, and the command itself with its self-test."""

import os
import re
import signal
import time

import pytest

from tests.jetson.boards import jetson, make_unreadable, v100, write_tree
from tests.support import command
from yolo_edge.base.errors import NoGpuError, NoPycudaError, SetupError, YoloEdgeError
from yolo_edge.jetson import doctor, probes
from yolo_edge.jetson.probes import Probe

HEALTHY = {
    "GPU": "NVIDIA Tegra X1, sm_53",
    "TensorRT": "8.2.1.8",
    "TensorRT-RTX": YoloEdgeError("not installed"),
    "ONNX Runtime": YoloEdgeError("not installed"),
    "OpenCV": "4.1.1",
    "GStreamer": "1.14.5, PyGObject 3.26.1",
    "elements": " ".join(probes._ELEMENTS),
    "kernels": "built and loaded",
    "plugin": "built and loaded",
}
NO_DRIVER = NoGpuError("this machine has no NVIDIA GPU driver")


@pytest.fixture
def examine(tmp_path, monkeypatch):
    """The verdict on a healthy Nano, but for the given answers and files."""

    def verdict(files=(), machine=lambda root: jetson(root, "Nano"), **changes):
        answers = {**HEALTHY, **changes}
        found = {name: Probe(own) if isinstance(own, str) else Probe(None, own) for name, own in answers.items()}
        monkeypatch.setattr(doctor, "probe_stack", lambda: found)
        return doctor.diagnose(write_tree(machine(tmp_path), dict(files)))

    return verdict


def test_a_healthy_board(examine):
    facts, faults, can = examine()
    assert can.run_engines and not faults
    wanted = {
        "board": "Jetson Nano",
        "JetPack": "4.6 (L4T 32.7.6)",
        "CUDA": "10.2",
        "TensorRT": "8.2.1.8",
        "power mode": "MAXN",
        "fast": "FP16",
    }
    assert wanted.items() <= dict(facts).items() and "3956 MB" in dict(facts)["memory"]
    assert dict(examine(GPU="Tesla V100, sm_70").facts)["fast"] == "FP16, INT8"


@pytest.mark.parametrize(
    "changes, fix",
    [
        (
            {
                "TensorRT": YoloEdgeError("not installed"),
                "files": {"usr/lib/python3.6/dist-packages/tensorrt/a.py": ""},
            },
            "/usr/bin/python3.6 -m venv --system-site-packages",
        ),
        ({"OpenCV": YoloEdgeError("not installed")}, "apt install nvidia-opencv"),
        ({"GStreamer": YoloEdgeError("not installed")}, "apt install python3-gi"),
        ({"elements": HEALTHY["elements"].replace("nvvidconv", "")}, "apt install nvidia-l4t-gstreamer"),
        ({"GPU": NO_DRIVER, "files": {".dockerenv": ""}}, "--runtime nvidia"),
        ({"GPU": NoGpuError("no NVIDIA GPU can be used")}, "usermod -aG video"),
        ({"GPU": NoPycudaError("pycuda does not load"), "files": {".dockerenv": ""}}, "--no-build-isolation"),
        ({"kernels": SetupError("nvcc was not found", "install the CUDA toolkit")}, "install the CUDA toolkit"),
        ({"kernels": YoloEdgeError("nvcc could not build the CUDA library: error")}, "yolo-doctor -v"),
        ({"plugin": SetupError("headers were not found", "set TENSORRT_INCLUDE_DIR")}, "set TENSORRT_INCLUDE_DIR"),
    ],
)
def test_each_usual_fault_gets_its_fix(examine, changes, fix):
    (fault,) = examine(**changes).faults
    assert fix in fault.fix


def test_a_container_has_a_problem_only_if_its_host_has_a_gpu(examine):
    laptop = {"machine": v100, "GPU": NO_DRIVER, "ONNX Runtime": "1.20"}
    assert not examine(files={".dockerenv": ""}, **laptop).faults
    (fault,) = examine(files={"proc/sys/kernel/osrelease": "5.15.148-tegra"}, **laptop).faults
    assert "--runtime nvidia" in fault.fix


@pytest.mark.parametrize("name, needs_lsmod", [("Nano", False), ("Xavier NX", False), ("AGX Orin", True)])
def test_the_decoder_of_jetpack_6_needs_lsmod(examine, tmp_path, monkeypatch, name, needs_lsmod):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    board = {"machine": lambda root: jetson(root, name)}
    assert [fault.fix for fault in examine(**board).faults] == ["sudo apt install kmod"] * needs_lsmod
    write_tree(tmp_path, {"bin/lsmod": "#!/bin/sh"})
    (tmp_path / "bin/lsmod").chmod(0o755)
    assert not examine(**board).faults


def test_a_converter_alone_is_no_hardware_decoder(examine):
    assert examine().can.decode_in_hardware
    assert not examine(elements=HEALTHY["elements"].replace("nvv4l2decoder", "")).can.decode_in_hardware


def test_sensors_for_root_only(examine):
    def machine(root):
        make_unreadable(jetson(root, "Nano"), "sys/bus/i2c/devices/*/*/in_power*")
        return root

    assert [fault.fix for fault in examine(machine=machine).faults] == ["run it with sudo"]


def test_a_library_that_crashes_or_hangs_is_survived(monkeypatch):
    assert "crashed with SIGILL" in str(probes.probe(os.killpg, 0, signal.SIGILL).error)
    monkeypatch.setattr(probes, "_PATIENCE_SECONDS", 0.1)
    assert "hangs" in str(probes.probe(time.sleep, 100).error)


@pytest.mark.parametrize("failure", ["SystemError('initialization failed')", "ImportError('numpy')"])
def test_a_pycuda_built_for_another_numpy_is_named(emulator, tmp_path, monkeypatch, failure):
    write_tree(tmp_path, {"pycuda/__init__.py": "", "pycuda/driver.py": f"raise {failure}"})
    (tmp_path / "libcuda.so.1").symlink_to(os.environ["EMULATED_DRIVER"])
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.syspath_prepend(str(tmp_path))
    assert isinstance(probes.probe(probes._gpu).error, NoPycudaError)


def verdicts(report):
    return dict(re.findall(r"^(.{13}) (ok|FAILED|skipped) ", report.partition("self-test")[2], re.MULTILINE)).values()


def test_a_machine_with_no_gpu_has_no_problem(board, emulator):
    board("8.2.1")
    emulator.become("none")
    result = command("doctor", "--self-test")
    assert result.returncode == 0 and list(verdicts(result.stdout))[:6] == ["skipped"] * 5 + ["ok"]
    assert list(verdicts(result.stdout))[7:] == ["skipped"] * 2
    assert "problem" not in result.stdout or os.path.exists("/proc/driver/nvidia/version")


def test_the_self_test_passes_on_a_nano(board, emulator):
    board("8.2.1")
    emulator.become("jetson 53")
    result = command("doctor", "--self-test")
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert list(verdicts(result.stdout))[:6] == ["ok"] * 6 and "Emulated GPU, sm_53" in result.stdout


def test_the_self_test_fails_if_the_engine_falls_back_from_the_plugin(board):
    board("8.5.2", "double.plugins.registered = lambda *_: False")
    result = command("doctor", "--self-test")
    assert result.returncode == 1 and list(verdicts(result.stdout))[:5] == ["ok"] * 3 + ["FAILED"] * 2
    assert "only without the plugin" in result.stdout and "failed at: FP32 engine, FP16 engine" in result.stderr
