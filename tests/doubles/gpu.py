"""The tests' handle on the emulated GPU."""

import ctypes
import os

from tests.doubles.toolkit import LIBRARY

FREE_BYTES = 3 << 30
_COUNTERS = "launches graph_launches captures live_graphs copies overlapped_uploads allocations live_allocations"


class Counters(ctypes.Structure):
    _fields_ = [(name, ctypes.c_long) for name in _COUNTERS.split()]


class EmulatedGpu:
    def __init__(self, home, set_variable):
        self.library, self._set_variable = ctypes.CDLL(str(home / LIBRARY)), set_variable
        self.counters = Counters.in_dll(self.library, "emulator_counters")
        set_variable("CUDA_HOME", str(home))
        set_variable("EMULATED_DRIVER", str(home / LIBRARY))
        self.become("70")

    def become(self, kind):
        """A compute capability such as "70", "jetson 53" or "none". Child processes see the same."""
        self._set_variable("EMULATED_GPU", kind)


def driver_library():
    """The emulator, where a test has chosen it, or else the real driver."""
    return ctypes.CDLL(os.environ.get("EMULATED_DRIVER", "libcuda.so.1"))
