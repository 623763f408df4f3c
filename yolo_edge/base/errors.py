"""The errors that users can act on."""

import contextlib
import sys
from typing import Iterator

_EXTRAS = {
    "export": ("torch", "onnx", "onnx_ir", "onnxsim", "pooch"),
    "cpu": ("onnxruntime", "cv2"),
    "eval": ("yaml",),
    "chart": ("matplotlib",),
    "jetson": ("pycuda",),
}
_NEED_ONNX_RUNTIME = "export", "cpu"  # which has no build for Python 3.15


class YoloEdgeError(Exception):
    """A problem with the input or the machine. The message is one line that names the cause and the fix."""


class SetupError(YoloEdgeError):
    """Something is not installed as it must be."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"


class NoLabelsError(YoloEdgeError):
    """Images have no labels, so they are only footage."""


class NoGpuError(YoloEdgeError):
    """This process cannot use an NVIDIA GPU."""


class NoPycudaError(NoGpuError):
    """There is a driver, but pycuda is missing or does not load."""


class NoTacticError(YoloEdgeError):
    """TensorRT has no kernel of its own for some layer."""


class StaleEngineError(YoloEdgeError):
    """An engine no longer fits this machine, this release or its export."""


class KilledError(YoloEdgeError):
    """The system killed a child process, as it does when memory runs out."""


class NoInt8Error(YoloEdgeError):
    """This GPU has no INT8 arithmetic."""


def missing_package(module: str) -> str:
    package = module.partition(".")[0]
    for extra, packages in _EXTRAS.items():
        if package in packages:
            python = " on Python 3.14" if extra in _NEED_ONNX_RUNTIME and sys.version_info >= (3, 15) else ""
            return f"the package {package} is not installed; install yolo-edge with its [{extra}] extra{python}"
    return f"the package {package} is not installed; install it with pip"


@contextlib.contextmanager
def packages_explained() -> Iterator[None]:
    """Turn a failed import of an optional package into advice."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise YoloEdgeError(missing_package(error.name or "")) from error
