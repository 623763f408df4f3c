"""What is installed, what is wrong, and how to put it right."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional, Set, Tuple

import numpy as np

from yolo_edge.base.errors import NoPycudaError, SetupError, YoloEdgeError
from yolo_edge.base.version import VERSION
from yolo_edge.jetson.board import ROOT, Board, read_board, read_file
from yolo_edge.jetson.probes import Probe, probe_stack
from yolo_edge.jetson.sensors import Sensors
from yolo_edge.plugins.build import find_nvcc
from yolo_edge.runtime.trt.cuda import fast_precisions

_REBUILD_PYCUDA = (
    "PATH=/usr/local/cuda/bin:$PATH pip install --no-build-isolation --no-cache-dir --force-reinstall --no-deps pycuda"
)
_VIDEO_HARDWARE = {"nvv4l2decoder", "nvvidconv"}
_FIRST_L4T_WITH_LSMOD = 36
_ELEMENTS_BY_PACKAGE = {
    "gstreamer1.0-plugins-good": ("rtspsrc", "v4l2src", "jpegdec"),
    "gstreamer1.0-plugins-bad": ("h264parse",),
    "nvidia-l4t-gstreamer": ("nvv4l2decoder", "nvvidconv", "nvarguscamerasrc"),
}


class Fault(NamedTuple):
    problem: str
    fix: str


class Abilities(NamedTuple):
    use_gpu: bool
    run_engines: bool
    run_exports: bool
    use_gstreamer: bool
    decode_in_hardware: bool


class Diagnosis(NamedTuple):
    facts: List[Tuple[str, str]]
    faults: List[Fault]
    can: Abilities


def diagnose(root: Path = ROOT) -> Diagnosis:
    board, found = read_board(root), probe_stack()
    works = {name for name, result in found.items() if result.answer}
    has_engines = "kernels" in works and bool(works & {"TensorRT", "TensorRT-RTX"})
    has_exports, has_decoder = {"ONNX Runtime", "OpenCV"} <= works, _elements(found) >= _VIDEO_HARDWARE
    can = Abilities("GPU" in works, has_engines, has_exports, "GStreamer" in works, has_decoder)
    faults = list(_gpu_faults(root, board, found["GPU"]))
    if board.name or can.use_gpu:
        faults += _toolkit_faults(root, board, found)
    if board.name:
        faults += [*_video_faults(found), *_board_faults(root, board)]
    if board.name and can.decode_in_hardware:
        faults += _decoder_faults(board)
    if not (can.run_engines or can.run_exports or faults):
        faults.append(Fault("neither backend is installed", "install yolo-edge with its [cpu] extra, or [gpu]"))
    return Diagnosis(_facts(board, found), faults, can)


def _facts(board: Board, found: Dict[str, Probe]) -> List[Tuple[str, str]]:
    gpu = found["GPU"].answer
    facts = [
        ("yolo-edge", VERSION),
        ("board", board.name or "not a Jetson"),
        ("JetPack", board.l4t and f"{board.jetpack or 'unknown'} (L4T {board.l4t})"),
        ("power mode", board.power_mode),
        ("memory", board.memory_mb and f"{board.memory_mb} MB, {board.available_mb} free, {board.swap_mb} of swap"),
        ("Python", f"{sys.version.split()[0]}, NumPy {np.__version__}"),
        ("CUDA", board.cuda or _nvcc_version() or "not found"),
        *((name, f"none: {error}" if error else answer) for name, (answer, error) in found.items()),
        ("fast", gpu and (", ".join(fast_precisions(gpu.rpartition("sm_")[2])) or "FP32 only")),
    ]
    return [(name, text) for name, text in facts if text]


def _nvcc_version() -> Optional[str]:
    try:
        return subprocess.check_output([find_nvcc(), "--version"]).decode().partition("release ")[2].partition(",")[0]
    except (YoloEdgeError, OSError, subprocess.CalledProcessError):
        return None


def _gpu_faults(root: Path, board: Board, gpu: Probe) -> Iterator[Fault]:
    """None on a machine that simply has no GPU. A container still shows its host's kernel and driver."""
    is_tegra = "tegra" in read_file(root / "proc/sys/kernel/osrelease")
    if gpu.answer or not (board.name or is_tegra or (root / "proc/driver/nvidia/version").exists()):
        return
    if isinstance(gpu.error, NoPycudaError):
        yield Fault(str(gpu.error), _REBUILD_PYCUDA)
    elif any((root / marker).exists() for marker in (".dockerenv", "run/.containerenv")):
        fix = "start it with --runtime nvidia on a Jetson, or --gpus all elsewhere"
        yield Fault("this container cannot reach the GPU, as happens without NVIDIA's runtime", fix)
    elif board.name:
        yield Fault(str(gpu.error), "sudo usermod -aG video $USER, then log in again")
    else:
        yield Fault(str(gpu.error), "check nvidia-smi and CUDA_VISIBLE_DEVICES")


def _toolkit_faults(root: Path, board: Board, found: Dict[str, Probe]) -> Iterator[Fault]:
    system_bindings = sorted(root.glob("usr/lib/python3*/dist-packages/tensorrt"))
    if found["TensorRT"].error and system_bindings:
        python = system_bindings[0].parent.parent.name
        fix = f"make the venv again: /usr/bin/{python} -m venv --system-site-packages VENV"
        yield Fault(f"TensorRT's bindings are in {system_bindings[0].parent}, hidden from this Python", fix)
    elif found["TensorRT"].error and found["TensorRT-RTX"].error:
        fix = "sudo apt install nvidia-jetpack" if board.name else "install yolo-edge with its [gpu] extra"
        yield Fault("TensorRT is not installed", fix)
    for part, consequence in (("kernels", "no engine can run"), ("plugin", "engines will have no plugin")):
        error = found[part].error if part in found else None
        if isinstance(error, SetupError):
            yield Fault(f"{consequence}: {error.cause}", error.fix)
        elif error is not None:
            yield Fault(f"{consequence}: {error}", "yolo-doctor -v shows all that the compiler said")


def _video_faults(found: Dict[str, Probe]) -> Iterator[Fault]:
    if found["OpenCV"].error:
        fix = "sudo apt install nvidia-opencv; it needs JetPack's own NumPy, so uninstall any that pip added"
        yield Fault(f"no image can be read without OpenCV ({found['OpenCV'].error})", fix)
    if found["GStreamer"].error:
        fix = "sudo apt install python3-gi gir1.2-gstreamer-1.0, and make the venv with --system-site-packages"
        yield Fault("without GStreamer there are no CSI cameras and no hardware decoding", fix)
        return
    present = _elements(found)
    for package, elements in _ELEMENTS_BY_PACKAGE.items():
        lacking = [element for element in elements if element not in present]
        if lacking:
            yield Fault(f"GStreamer lacks {', '.join(lacking)}", f"sudo apt install {package}")


def _elements(found: Dict[str, Probe]) -> Set[str]:
    return set((found["elements"].answer or "").split()) if "elements" in found else set()


def _decoder_faults(board: Board) -> Iterator[Fault]:
    """From JetPack 6 on, NVIDIA's video libraries run lsmod to learn which GPU driver is loaded."""
    may_need_lsmod = board.l4t is None or int(board.l4t.partition(".")[0]) >= _FIRST_L4T_WITH_LSMOD
    if may_need_lsmod and shutil.which("lsmod") is None:
        yield Fault("lsmod is not on the PATH, so the hardware decoder may give no frames", "sudo apt install kmod")


def _board_faults(root: Path, board: Board) -> Iterator[Fault]:
    if (board.memory_mb or 0) + (board.swap_mb or 0) < 4096:
        yield Fault("under 4 GB of memory and swap, so a large engine's build may be killed", "add a swap file")
    sensors = Sensors(root)
    has_sensors = sensors.rail_names or any(root.glob("sys/bus/i2c/drivers/ina3221*"))
    if has_sensors and sensors.read().watts is None:
        yield Fault("the power sensors are not readable, so yolo-bench cannot give watts", "run it with sudo")
