"""Everything that touches pycuda."""

import ctypes.util
import importlib
from typing import Any, List, NamedTuple

import numpy as np

from yolo_edge.errors import NoGpuError, YoloEdgeError, missing_package

_NON_BLOCKING = 1  # a stream that ignores the default one, which other libraries may use during a capture


class Buffer(NamedTuple):
    """Page-locked host memory, and the address at which kernels find its content."""

    host: np.ndarray
    address: int
    mapped: bool  # if not, the address is that of a copy in device memory


def _start_driver() -> Any:
    try:
        driver = importlib.import_module("pycuda.driver")
    except ImportError as error:
        if ctypes.util.find_library("cuda") is None:
            raise NoGpuError("this machine has no NVIDIA GPU driver") from error
        absent = isinstance(error, ModuleNotFoundError)
        raise NoGpuError(missing_package("pycuda") if absent else f"pycuda does not load: {error}") from error
    try:
        driver.init()
    except driver.Error as error:
        raise NoGpuError(f"no NVIDIA GPU can be used: {error}") from error
    return driver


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
        self.has_int8 = capability == (6, 1) or capability >= (7, 0)
        # A Jetson's GPU reads host memory in place. But Nano and TX2 cache none of it, and the resize
        # reads most bytes several times, so they still copy.
        integrated = device.get_attribute(self._driver.device_attribute.INTEGRATED)
        self.maps_memory = bool(integrated) and capability >= (7, 2)
        self._context = device.retain_primary_context()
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
