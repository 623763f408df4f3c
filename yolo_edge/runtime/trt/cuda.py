"""Everything that touches pycuda."""

import ctypes
import functools
import importlib
from typing import Any, List, NamedTuple, Tuple

import numpy as np

from yolo_edge.base.errors import NoGpuError, NoPycudaError, YoloEdgeError, missing_package

_FAST_BEFORE_VOLTA = {"53": ("FP16",), "60": ("FP16",), "61": ("INT8",), "62": ("FP16",)}
_NON_BLOCKING = 1  # a stream that ignores the default one, which other libraries may use during a capture


def fast_precisions(architecture: str) -> Tuple[str, ...]:
    """Those that a GPU computes faster than FP32."""
    return ("FP16", "INT8") if int(architecture) >= 70 else _FAST_BEFORE_VOLTA.get(architecture, ())


class Buffer(NamedTuple):
    """Page-locked host memory, and the address at which kernels find its content."""

    host: np.ndarray
    address: int
    mapped: bool  # if not, the address is that of a copy in device memory


def _start_driver() -> Any:
    try:
        driver = importlib.import_module("pycuda.driver")
    except Exception as error:  # built against another NumPy, it raises SystemError or RuntimeError
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:
            raise NoGpuError("this machine has no NVIDIA GPU driver") from error
        absent = isinstance(error, ModuleNotFoundError)
        raise NoPycudaError(missing_package("pycuda") if absent else f"pycuda does not load: {error}") from error
    try:
        driver.init()
    except driver.Error as error:
        raise NoGpuError(f"no NVIDIA GPU can be used: {error}") from error
    return driver


@functools.lru_cache(maxsize=None)
def _primary_context(driver: Any) -> Any:
    """Never freed, even at exit: pycuda would call cuCtxDetach on it, which a primary context does not allow."""
    context = driver.Device(0).retain_primary_context()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(context))
    return context


class Gpu:
    """The first visible GPU's primary context, which torch and TensorRT share, and the memory taken from it.

    Use it inside `with gpu:`, which makes the context current on the calling thread.
    """

    def __init__(self) -> None:
        self._driver = _start_driver()
        device = self._driver.Device(0)
        capability = device.compute_capability()
        self.name: str = device.name()
        self.architecture = "{}{}".format(*capability)
        self.has_int8 = "INT8" in fast_precisions(self.architecture)
        # A Jetson's GPU reaches host memory in place, but never caches it. That suits results, which it writes
        # once, and not frames, whose bytes the resize reads several times. Before Xavier the CPU has no cache for it.
        integrated = device.get_attribute(self._driver.device_attribute.INTEGRATED)
        self.maps_results = bool(integrated) and capability >= (7, 2)
        try:
            self._context = _primary_context(self._driver)
        except self._driver.Error as error:
            raise NoGpuError(f"{self.name} cannot be used: {error}") from error
        self._device_memory: List[Any] = []
        self._host_memory: List[np.ndarray] = []

    def __enter__(self) -> "Gpu":
        self._context.push()
        return self

    def __exit__(self, _: Any, error: Any, __: Any) -> None:
        self._context.pop()
        if isinstance(error, self._driver.Error):
            raise YoloEdgeError(f"CUDA failed: {error}") from error

    def free_bytes(self) -> int:
        return self._driver.mem_get_info()[0]

    def stream(self) -> Any:
        return self._driver.Stream(_NON_BLOCKING)

    def event(self, timed: bool = False) -> Any:
        flags = self._driver.event_flags
        return self._driver.Event(flags.DEFAULT if timed else flags.DISABLE_TIMING)

    def allocate(self, size: int) -> int:
        self._device_memory.append(self._driver.mem_alloc(size))
        return int(self._device_memory[-1])

    def buffer(self, size: int, mapped: bool = False) -> Buffer:
        flags = self._driver.host_alloc_flags.DEVICEMAP if mapped else 0
        host = self._driver.pagelocked_zeros(size, np.uint8, mem_flags=flags)
        self._host_memory.append(host)
        return Buffer(host, int(host.base.get_device_pointer()) if mapped else self.allocate(size), mapped)

    def upload(self, buffer: Buffer, stream: Any, size: int = 0) -> None:
        if not buffer.mapped:
            self._driver.memcpy_htod_async(buffer.address, buffer.host[:size] if size else buffer.host, stream)

    def download(self, buffer: Buffer, stream: Any) -> None:
        if not buffer.mapped:
            self._driver.memcpy_dtoh_async(buffer.host, buffer.address, stream)

    def release(self, buffer: Buffer) -> None:
        """pycuda frees memory with its last reference, which must go while the context is current."""
        self._host_memory = [host for host in self._host_memory if host is not buffer.host]
        self._device_memory = [memory for memory in self._device_memory if int(memory) != buffer.address]

    def release_all(self) -> None:
        self._host_memory, self._device_memory = [], []
