import ctypes
import importlib.util
import logging
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest

from tests import support
from tests.doubles import pycuda, toolkit
from tests.doubles.gpu import EmulatedGpu
from yolo_edge.base import pythons
from yolo_edge.plugins import build
from yolo_edge.runtime.builder import engine as builder
from yolo_edge.runtime.trt.api import load_tensorrt
from yolo_edge.video.captures import gstreamer

# These need the [test] extra, and so a workstation. All others run on a board's Python too.
WORKSTATION_TESTS = [
    *("calibration", "evaluation", "export"),
    *("doubles/test_emulator.py", "jetson/test_report.py", "plugins/test_build.py"),
    *(f"runtime/test_{name}.py" for name in ("anchor_free", "api_names", "deepstream", "rewrites", "rtx", "triton")),
]
TESTS_THAT_TRAIN = ["training", "test_docs.py", "test_examples.py", "cli/test_kills.py"]
if not (pythons.can_export() and importlib.util.find_spec("torch")):
    collect_ignore = WORKSTATION_TESTS + TESTS_THAT_TRAIN
elif sys.version_info < pythons.TRAINING_PYTHON:
    collect_ignore = TESTS_THAT_TRAIN


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the CUDA tests on a real GPU, not on the emulator")
    parser.addoption("--pycuda", action="store_true", help="reach the emulator through the real pycuda, not a double")
    parser.addoption("--sanitize", action="store_true", help="build the emulated kernels with AddressSanitizer")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """So that `-k "not gstreamer"` leaves out every test that needs it, whatever its name."""
    for item in items:
        if "gst" in item.fixturenames:
            item.extra_keyword_matches.add("gstreamer")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """Gives the path of one of support.EXPORTS."""
    folder = tmp_path_factory.mktemp("exports")

    def find(name):
        ready, made = (parent / f"{name}.onnx" for parent in (support.DATA / "exports", folder))
        if not ready.exists() and not made.exists():
            source = support.EXPORTS[name][0]
            support.need(source.exists(), f"{source.name} in the test data; see docs/testing.md")
            support.make_export(name, folder)
        return ready if ready.exists() else made

    return find


@pytest.fixture(scope="session")
def emulated_toolkit(request, tmp_path_factory):
    home = toolkit.install(tmp_path_factory.mktemp("cuda"), request.config.getoption("--sanitize"))
    if request.config.getoption("--pycuda"):
        ctypes.CDLL(str(toolkit.install_driver(home)))  # pycuda then finds it already loaded
    return home


@pytest.fixture
def emulator(request, emulated_toolkit, monkeypatch):
    """An emulated GPU, even where there is a real one."""
    gpu = EmulatedGpu(emulated_toolkit, monkeypatch.setenv)
    if not request.config.getoption("--pycuda"):
        monkeypatch.setitem(sys.modules, "pycuda", types.ModuleType("pycuda"))
        monkeypatch.setitem(sys.modules, "pycuda.driver", pycuda)
    yield gpu
    assert gpu.library.emulator_context_depth() == 0, "a context was pushed and never popped"


@pytest.fixture
def board(request, emulator, emulated_toolkit, tmp_path_factory, monkeypatch):
    """Gives new processes the emulated GPU and a TensorRT double. `setup` is Python that changes `double` in each."""

    def install(version, setup=""):
        site = tmp_path_factory.mktemp("site")
        shutil.rmtree(str(build.cache_folder("remedies")))
        program = f"from tests.doubles.tensorrt import install\ndouble = install({version!r})\n{setup}"
        (site / "tensorrt.py").write_text(program)
        if request.config.getoption("--pycuda"):
            monkeypatch.setenv("LD_LIBRARY_PATH", str(emulated_toolkit), prepend=os.pathsep)
        else:
            (site / "pycuda").mkdir()
            (site / "pycuda/__init__.py").touch()
            (site / "pycuda/driver.py").write_text("from tests.doubles.pycuda import *")
        monkeypatch.setenv("PYTHONPATH", f"{site}{os.pathsep}{support.ROOT}", prepend=os.pathsep)
        monkeypatch.syspath_prepend(str(site))

    return install


@pytest.fixture
def cuda(request):
    """The real GPU under --gpu, else the emulator."""
    if not request.config.getoption("--gpu"):
        request.getfixturevalue("emulator")


@pytest.fixture(scope="session")
def headers():
    if not os.environ.get("TENSORRT_INCLUDE_DIR"):
        pytest.skip("needs TensorRT's headers in TENSORRT_INCLUDE_DIR")
    return Path(os.environ["TENSORRT_INCLUDE_DIR"])


@pytest.fixture(scope="session")
def compiled_plugins(headers, tmp_path_factory):
    from tests.doubles.plugins import CompiledPlugins

    return CompiledPlugins(headers, tmp_path_factory.mktemp("plugin-host"))


@pytest.fixture
def use_tensorrt(request, monkeypatch):
    """Installs the TensorRT double of a version, or for "headers", that of the headers with the compiled plugin.

    Builds and checks then stay in this process, where the test can reach the double. `board` leaves them apart.
    """
    from tests.doubles.plugins import LauncherPlugins, header_version
    from tests.doubles.tensorrt import Double

    def install(version):
        if version == "headers":
            double = Double(
                header_version(request.getfixturevalue("headers")), request.getfixturevalue("compiled_plugins")
            )
        else:
            double = Double(version, LauncherPlugins())
            monkeypatch.setattr(build, "find_headers", lambda major: None)
        monkeypatch.setitem(sys.modules, double.module.__name__, double.module)
        monkeypatch.setattr(builder, "installed_libraries", lambda: [double.module.__name__])
        monkeypatch.setattr(builder, "in_child_process", lambda function, *arguments: function(*arguments))
        load_tensorrt.cache_clear()
        shutil.rmtree(str(build.cache_folder("remedies")))
        return double

    yield install
    load_tensorrt.cache_clear()


@pytest.fixture
def gst():
    support.need(gstreamer.has_element("rtspsrc"), "GStreamer and PyGObject")
    return gstreamer.load()


@pytest.fixture(params=["gstreamer", "ffmpeg"])
def capture(request):
    if request.param == "gstreamer":
        request.getfixturevalue("gst")
    elif sys.version_info < (3, 8):
        pytest.skip("PyAV needs Python 3.8")
    return request.param


@pytest.fixture(autouse=True)
def plain_logging():
    """A command that is run in this process leaves its handler on a stream that pytest closes."""
    yield
    logging.getLogger("yolo_edge").handlers = []
    logging.getLogger("yolo_edge").setLevel(logging.NOTSET)


@pytest.fixture
def rtx():
    support.need(importlib.util.find_spec("tensorrt_rtx"), "TensorRT-RTX, from the [rtx] extra")


@pytest.fixture
def compilers():
    support.need(os.environ.get("YOLO_EDGE_COMPILERS"), "the folder of .ci/install-compilers in YOLO_EDGE_COMPILERS")
    return Path(os.environ["YOLO_EDGE_COMPILERS"])


@pytest.fixture
def use_nvcc(request, monkeypatch):
    def choose(version):
        if version == "default":
            support.need(shutil.which("nvcc") or os.environ.get("CUDA_HOME"), "nvcc")
        else:
            monkeypatch.setenv("CUDA_HOME", str(request.getfixturevalue("compilers") / f"cuda-{version}"))

    return choose


@pytest.fixture
def address_sanitizer():
    path = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    support.need(os.path.isabs(path), "g++'s AddressSanitizer")
    return path
