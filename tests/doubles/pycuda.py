"""pycuda.driver, for a machine with no CUDA headers to build the real one. Both call the same emulated driver."""

import ctypes
import functools
import types
from ctypes import byref, c_size_t, c_void_p

import numpy as np

from tests.doubles.gpu import driver_library

device_attribute = types.SimpleNamespace(INTEGRATED=18)
event_flags = types.SimpleNamespace(DEFAULT=0, DISABLE_TIMING=2)
host_alloc_flags = types.SimpleNamespace(DEVICEMAP=2)

_library = functools.lru_cache(maxsize=None)(driver_library)


class Error(Exception):
    pass


def _call(name, *arguments):
    status, text = getattr(_library(), name)(*arguments), ctypes.c_char_p()
    if status:
        _library().cuGetErrorString(status, byref(text))
        raise Error(f"{name} failed: {text.value.decode()}")


def _made_by(name, *arguments, kind=c_void_p):
    result = kind()
    _call(name, byref(result), *arguments)
    return result


def init():
    _call("cuInit", 0)


class Device:
    def __init__(self, index):
        self._index = index

    def name(self):
        name = ctypes.create_string_buffer(100)
        _call("cuDeviceGetName", name, len(name), self._index)
        return name.value.decode()

    def get_attribute(self, attribute):
        return _made_by("cuDeviceGetAttribute", attribute, self._index, kind=ctypes.c_int).value

    def compute_capability(self):
        return self.get_attribute(75), self.get_attribute(76)

    def retain_primary_context(self):
        return _Context(_made_by("cuDevicePrimaryCtxRetain", self._index))


class _Context:
    def __init__(self, handle):
        self._handle, self._detach = handle, _library().cuCtxDetach

    def push(self):
        _call("cuCtxPushCurrent_v2", self._handle)

    def pop(self):
        _made_by("cuCtxPopCurrent_v2")

    def __del__(self):
        self._detach(self._handle)  # as the real one does


class Stream:
    def __init__(self, flags=0):
        self.handle = _made_by("cuStreamCreate", flags).value

    def synchronize(self):
        _call("cuStreamSynchronize", c_void_p(self.handle))

    def wait_for_event(self, event):
        _call("cuStreamWaitEvent", c_void_p(self.handle), event._pointer, 0)


class Event:
    """Unlike a stream, it has no handle."""

    def __init__(self, flags=0):
        self._pointer = _made_by("cuEventCreate", flags)

    def record(self, stream):
        _call("cuEventRecord", self._pointer, c_void_p(stream.handle))
        return self

    def time_since(self, start):
        return _made_by("cuEventElapsedTime", start._pointer, self._pointer, kind=ctypes.c_float).value


class _Memory:
    """It leaks unless its context is current when it goes, as the real one does on all threads but one."""

    def __init__(self, pointer, size):
        self._pointer, self._free = pointer, _library().cuMemFree_v2
        self.__array_interface__ = {"data": (pointer.value, False), "shape": (size,), "typestr": "|u1", "version": 3}

    def __int__(self):
        return self._pointer.value

    def get_device_pointer(self):
        return _made_by("cuMemHostGetDevicePointer_v2", self._pointer, 0).value

    def __del__(self):
        self._free(self._pointer)


def mem_get_info():
    total = c_size_t()
    return _made_by("cuMemGetInfo_v2", byref(total), kind=c_size_t).value, total.value


def mem_alloc(size):
    return _Memory(_made_by("cuMemAlloc_v2", c_size_t(size)), size)


def pagelocked_zeros(size, dtype, mem_flags=0):
    assert dtype is np.uint8
    array = np.asarray(_Memory(_made_by("cuMemHostAlloc", c_size_t(size), mem_flags), size))
    array[:] = 0
    return array


def memcpy_htod_async(address, host, stream):
    _copy("cuMemcpyHtoDAsync_v2", address, host.ctypes.data, host, stream)


def memcpy_dtoh_async(host, address, stream):
    _copy("cuMemcpyDtoHAsync_v2", host.ctypes.data, address, host, stream)


def _copy(name, to, source, host, stream):
    assert host.flags.c_contiguous
    _call(name, c_void_p(to), c_void_p(source), c_size_t(host.nbytes), c_void_p(stream.handle))
