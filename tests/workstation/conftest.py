import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import need


@pytest.fixture
def rtx():
    need(importlib.util.find_spec("tensorrt_rtx"), "TensorRT-RTX, from the [rtx] extra")


@pytest.fixture
def compilers():
    need(os.environ.get("YOLO_EDGE_COMPILERS"), "the folder of .ci/install-compilers in YOLO_EDGE_COMPILERS")
    return Path(os.environ["YOLO_EDGE_COMPILERS"])


@pytest.fixture
def use_nvcc(request, monkeypatch):
    def choose(version):
        if version == "default":
            need(shutil.which("nvcc") or os.environ.get("CUDA_HOME"), "nvcc")
        else:
            monkeypatch.setenv("CUDA_HOME", str(request.getfixturevalue("compilers") / f"cuda-{version}"))

    return choose


@pytest.fixture
def address_sanitizer():
    path = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    need(os.path.isabs(path), "g++'s AddressSanitizer")
    return path
