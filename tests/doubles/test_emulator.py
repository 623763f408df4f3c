"""The CUDA emulator itself."""

import subprocess
import sys

_CALLER = """#include <cuda_runtime.h>
extern "C" int call() { return cudaGraphDestroy(nullptr); }
"""
_LOAD_BOTH = """import ctypes
ctypes.CDLL("./runtime.so", ctypes.RTLD_GLOBAL)
print(ctypes.CDLL("./caller.so").call())
"""


def test_it_still_gets_its_calls_once_another_cuda_runtime_is_loaded_as_pytorch_loads_it(emulated_toolkit, tmp_path):
    (tmp_path / "runtime.cpp").write_text('extern "C" int cudaGraphDestroy(void*) { return 35; }')
    (tmp_path / "caller.cu").write_text(_CALLER)
    for command in (
        ["g++", "-Wl,--default-symver", "runtime.cpp", "-o", "runtime.so"],  # versioned, as libcudart is
        [emulated_toolkit / "bin" / "nvcc", "caller.cu", "-o", "caller.so"],
    ):
        subprocess.run([*command, "-shared", "-fPIC"], cwd=tmp_path, check=True)
    assert subprocess.check_output([sys.executable, "-c", _LOAD_BOTH], cwd=tmp_path, text=True) == "0\n"
