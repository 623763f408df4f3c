"""What is installed, what is wrong, and how to put it right."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import List, NamedTuple, Optional, Tuple

from yolo_edge.errors import YoloEdgeError
from yolo_edge.jetson.board import ROOT, Board, read_board
from yolo_edge.jetson.sensors import Sensors
from yolo_edge.plugins.build import find_headers, find_nvcc

_PROBES = {
    "GPU": "from yolo_edge.runtime.cuda import Gpu; g = Gpu(); print(g.name, 'sm_' + g.architecture, sep=', ')",
    "TensorRT": "import tensorrt; print(tensorrt.__version__)",
    "TensorRT-RTX": "import tensorrt_rtx; print(tensorrt_rtx.__version__)",
    "ONNX Runtime": "import onnxruntime; print(onnxruntime.__version__)",
    "OpenCV": "import cv2, re; has = re.search('GStreamer: +YES', cv2.getBuildInformation()); "
    "print(cv2.__version__, 'with' if has else 'without', 'GStreamer')",
}
_FAST_PRECISIONS = {"53": "FP16", "60": "FP16", "61": "INT8", "62": "FP16"}


class Probe(NamedTuple):
    answer: Optional[str]
    problem: str = ""


class Diagnosis(NamedTuple):
    facts: List[Tuple[str, str]]
    faults: List[Tuple[str, str]]  # what is wrong, and its fix
    can_detect: bool


def probe(program: str) -> Probe:
    """In a child, because a broken native library can take the whole process down."""
    try:
        result = subprocess.run(
            [sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE, timeout=60
        )
    except subprocess.TimeoutExpired:
        return Probe(None, "it hangs on loading")
    lines = (result.stderr if result.returncode else result.stdout).decode(errors="replace").strip().splitlines()
    if result.returncode:
        return Probe(None, lines[-1].partition(": ")[2] if lines else f"it crashes with signal {-result.returncode}")
    return Probe(lines[-1])


def diagnose(root: Path = ROOT) -> Diagnosis:
    board, found = read_board(root), {name: probe(program) for name, program in _PROBES.items()}
    gpu, tensorrt = found["GPU"].answer, found["TensorRT"].answer
    facts = [
        ("board", board.name or "not a Jetson"),
        ("JetPack", board.l4t and f"{board.jetpack or 'unknown'} (L4T {board.l4t})"),
        ("power mode", board.power_mode),
        ("memory", board.memory_mb and f"{board.memory_mb} MB, {board.available_mb} free, {board.swap_mb} of swap"),
        ("Python", sys.version.split()[0]),
        ("CUDA", board.cuda or _nvcc_version() or "not found"),
        *((name, result.answer or f"none: {result.problem}") for name, result in found.items()),
        ("fast", gpu and _fast_precisions(gpu.rpartition("sm_")[2])),
    ]
    faults = _machine_faults(root, board, found["GPU"])
    if board.name or gpu:
        faults += _toolkit_faults(root, board, tensorrt, has_rtx=bool(found["TensorRT-RTX"].answer))
    if board.name and "with GStreamer" not in (found["OpenCV"].answer or ""):
        fix = "pip uninstall opencv-python opencv-python-headless, which hide JetPack's own (apt: nvidia-opencv)"
        faults.append(("OpenCV is missing or has no GStreamer, so it cannot open CSI cameras", fix))
    can_detect = bool(found["ONNX Runtime"].answer or (gpu and (tensorrt or found["TensorRT-RTX"].answer)))
    if not can_detect and not faults:
        faults.append(("neither backend is installed", "install yolo-edge with its [cpu] extra, or [gpu]"))
    return Diagnosis([(name, text) for name, text in facts if text], faults, can_detect)


def _fast_precisions(architecture: str) -> str:
    return "FP16, INT8" if int(architecture) >= 70 else _FAST_PRECISIONS.get(architecture, "FP32 only")


def _nvcc_version() -> Optional[str]:
    try:
        return subprocess.check_output([find_nvcc(), "--version"]).decode().partition("release ")[2].partition(",")[0]
    except (YoloEdgeError, OSError, subprocess.CalledProcessError):
        return None


def _machine_faults(root: Path, board: Board, gpu: Probe) -> List[Tuple[str, str]]:
    faults = []
    contained = any((root / marker).exists() for marker in (".dockerenv", "run/.containerenv"))
    if contained and "pycuda is not installed" not in gpu.problem and not gpu.answer:
        fix = "start it with --runtime nvidia on a Jetson, or --gpus all elsewhere"
        faults.append(("this container cannot reach a GPU, as happens without NVIDIA's runtime", fix))
    elif "pycuda" in gpu.problem:
        faults.append((gpu.problem, "PATH=/usr/local/cuda/bin:$PATH pip install --force-reinstall --no-deps pycuda"))
    elif board.name and not gpu.answer:
        faults.append((gpu.problem, "sudo usermod -aG video $USER, then log in again"))
    if board.name and (board.memory_mb or 0) + (board.swap_mb or 0) < 4096:
        faults.append(("under 4 GB of memory and swap, so a large engine's build may be killed", "add a swap file"))
    sensors = Sensors(root)
    if (
        board.name
        and sensors.read().watts is None
        and (sensors.rail_names or any(root.glob("sys/bus/i2c/drivers/ina3221*")))
    ):
        faults.append(("the power sensors are not readable, so yolo-bench cannot give watts", "run it with sudo"))
    return faults


def _toolkit_faults(root: Path, board: Board, tensorrt: Optional[str], has_rtx: bool) -> List[Tuple[str, str]]:
    faults = []
    system_bindings = sorted(root.glob("usr/lib/python3*/dist-packages/tensorrt"))
    if tensorrt is None and system_bindings:
        python = system_bindings[0].parent.parent.name
        fix = f"make the venv again: /usr/bin/{python} -m venv --system-site-packages VENV"
        faults.append((f"TensorRT's bindings are in {system_bindings[0].parent}, hidden from this Python", fix))
    elif tensorrt is None and not has_rtx:
        fix = "sudo apt install nvidia-jetpack" if board.name else "install yolo-edge with its [gpu] extra"
        faults.append(("TensorRT is not installed", fix))
    if not shutil.which("nvcc") and not os.environ.get("YOLO_EDGE_LIBRARY"):
        if (root / "usr/local/cuda/bin/nvcc").exists():
            faults.append(
                ("nvcc is not on the path, where pycuda's build looks", "export PATH=/usr/local/cuda/bin:$PATH")
            )
        elif _nvcc_version() is None:
            faults.append(("there is no nvcc to build the kernels", "install the CUDA toolkit, or set CUDA_HOME"))
    if tensorrt is not None:
        try:
            find_headers(int(tensorrt.partition(".")[0]))
        except YoloEdgeError as error:
            cause, _, fix = str(error).partition("; ")
            faults.append((f"{cause}, so engines will have no plugin", fix))
    return faults
