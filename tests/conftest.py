import logging
import os
import sys
import types
from pathlib import Path

import pytest

from tests import support
from tests.doubles import pycuda, toolkit
from yolo_edge.plugins import build
from yolo_edge.runtime.tensorrt_api import load_tensorrt


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the CUDA tests on a real GPU, not on the emulator")
    parser.addoption("--sanitize", action="store_true", help="build the emulated kernels with AddressSanitizer")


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
    return toolkit.install(tmp_path_factory.mktemp("cuda"), request.config.getoption("--sanitize"))


@pytest.fixture
def emulator(emulated_toolkit, monkeypatch):
    """An emulated GPU, even where there is a real one. Gives its pycuda.driver."""
    driver = pycuda.Driver(emulated_toolkit / toolkit.LIBRARY)
    monkeypatch.setenv("CUDA_HOME", str(emulated_toolkit))
    monkeypatch.setitem(sys.modules, "pycuda", types.ModuleType("pycuda"))
    monkeypatch.setitem(sys.modules, "pycuda.driver", driver)
    yield driver
    assert driver.depth == 0, "a context was pushed and never popped"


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
    """Installs the TensorRT double of a version, or for "headers", that of the headers with the compiled plugin."""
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
        monkeypatch.setitem(sys.modules, "tensorrt", double.module)
        load_tensorrt.cache_clear()
        return double

    yield install
    load_tensorrt.cache_clear()


@pytest.fixture(autouse=True)
def plain_logging():
    """A command that is run in this process leaves its handler on a stream that pytest closes."""
    yield
    logging.getLogger("yolo_edge").handlers = []
    logging.getLogger("yolo_edge").setLevel(logging.NOTSET)
