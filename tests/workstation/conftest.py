import importlib.util
import os
import shutil
import subprocess

import pytest

from tests.support import need


@pytest.fixture
def rtx():
    need(importlib.util.find_spec("tensorrt_rtx"), "TensorRT-RTX, from the [rtx] extra")


@pytest.fixture
def nvcc():
    need(shutil.which("nvcc") or os.environ.get("CUDA_HOME"), "nvcc")


@pytest.fixture
def address_sanitizer():
    path = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    need(os.path.isabs(path), "g++'s AddressSanitizer")
    return path
