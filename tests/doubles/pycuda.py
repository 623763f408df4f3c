"""pycuda.driver over the emulator. Like the real one, it needs a current context for nearly everything."""

import ctypes
import threading
import types
import weakref
from ctypes import c_size_t, c_void_p

import numpy as np


class Counters(ctypes.Structure):
    _fields_ = [(name, ctypes.c_long) for name in ("launches", "graph_launches", "copies", "live_graphs")]


class Error(Exception):
    pass


class _Memory:
    def __init__(self, size):
        self.bytes = np.full(size, 0xFF, np.uint8)  # NaN to whatever reads it unwritten

    def __int__(self):
        return self.bytes.ctypes.data

    get_device_pointer = __int__

    @property
    def __array_interface__(self):
        return self.bytes.__array_interface__


class _Event:
    """Unlike a stream, it has no handle."""

    def __init__(self, emulator):
        self._emulator, self._pointer = emulator, c_void_p(emulator.emulator_new_event())

    def record(self, stream):
        self._emulator.cudaEventRecord(self._pointer, c_void_p(stream.handle))
        return self

    def time_since(self, start):
        return self._emulator.emulator_event_time(self._pointer) - self._emulator.emulator_event_time(start._pointer)


class Driver:
    Error = Error
    free_bytes = 3 << 30
    device_attribute = types.SimpleNamespace(INTEGRATED="integrated")
    event_flags = types.SimpleNamespace(DEFAULT=0, DISABLE_TIMING=2)
    host_alloc_flags = types.SimpleNamespace(DEVICEMAP=2)

    def __init__(self, library):
        self.emulator = ctypes.CDLL(str(library))
        self.emulator.emulator_new_stream.restype = self.emulator.emulator_new_event.restype = c_void_p
        self.emulator.emulator_event_time.restype = ctypes.c_double
        self.counters = Counters.in_dll(self.emulator, "emulator_counters")
        self.capability, self.integrated, self.present = (7, 0), False, True
        self.allocation_count, self.live_memory = 0, weakref.WeakSet()
        self._thread = threading.local()

    @property
    def depth(self):
        return getattr(self._thread, "depth", 0)

    def init(self):
        if not self.present:
            raise Error("cuInit failed: no CUDA-capable device is detected")

    def Device(self, index):
        context = types.SimpleNamespace(push=lambda: self._stack(1), pop=lambda: self._stack(-1))
        return types.SimpleNamespace(
            name=lambda: "Emulated GPU",
            compute_capability=lambda: self.capability,
            get_attribute=lambda attribute: int(getattr(self, attribute)),
            retain_primary_context=lambda: context,
        )

    def Stream(self, flags=0):
        self._require_context()
        handle = self.emulator.emulator_new_stream()

        def synchronize():
            if self.emulator.emulator_synchronize(c_void_p(handle)):
                raise Error("operation not permitted when stream is capturing")

        def wait_for_event(event):
            self.emulator.cudaStreamWaitEvent(c_void_p(handle), event._pointer, 0)

        return types.SimpleNamespace(handle=handle, synchronize=synchronize, wait_for_event=wait_for_event)

    def Event(self, flags=0):
        self._require_context()
        return _Event(self.emulator)

    def mem_get_info(self):
        self._require_context()
        return self.free_bytes, 4 << 30

    def mem_alloc(self, size):
        self._require_context()
        memory = _Memory(size)
        self.allocation_count += 1
        self.live_memory.add(memory)
        return memory

    def pagelocked_zeros(self, size, dtype, mem_flags=0):
        array = np.asarray(self.mem_alloc(size * np.dtype(dtype).itemsize))
        array[:] = 0
        return array

    def memcpy_htod_async(self, address, host, stream):
        self._copy(address, host.ctypes.data, host, stream)

    def memcpy_dtoh_async(self, host, address, stream):
        self._copy(host.ctypes.data, address, host, stream)

    def _copy(self, to, source, host, stream):
        self._require_context()
        assert host.flags.c_contiguous
        self.emulator.cuMemcpyAsync(c_void_p(to), c_void_p(source), c_size_t(host.nbytes), c_void_p(stream.handle))

    def _stack(self, change):
        self._thread.depth = self.depth + change
        assert self.depth >= 0

    def _require_context(self):
        if not self.depth:
            raise Error("invalid device context - no currently active context?")
