"""The CUDA sources under real compilers, and the first-use build."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.doubles import toolkit
from tests.support import ROOT
from yolo_edge import YoloEdgeError
from yolo_edge.plugins import build
from yolo_edge.plugins.library import Library, load_library

KERNELS = 10


@pytest.mark.parametrize(
    "cuda, architectures",
    [("11.2", "53 62 70 72"), ("11.8", "53 62 70 72 87"), ("12.2", "53 62 70 72 87"), ("default", "75 87 90")],
)
def test_nvcc_compiles_with_no_warning_or_spill_and_within_a_nanos_limits(use_nvcc, cuda, architectures, tmp_path):
    use_nvcc(cuda)
    messages = build.compile_library(tmp_path / "lib.so", architectures.split(), None, ["-Xptxas", "-v"])
    assert "warning" not in messages
    kernels = messages.split("Compiling entry function")[1:]
    assert len(kernels) == len(architectures.split()) * KERNELS
    for kernel in kernels:
        assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in kernel
        registers, threads = int(re.search(r"Used (\d+) registers", kernel)[1]), 512 if "suppress" in kernel else 256
        assert registers * threads <= 32768
        assert all(int(size) <= 48 << 10 for size in re.findall(r"(\d+) bytes smem", kernel))
    assert not Library(str(tmp_path / "lib.so")).has_plugin
    assert re.search(rb"GCC: \(.{1,60}\) 7\.5", (tmp_path / "lib.so").read_bytes()) or not cuda.startswith("11")


def test_headers_in_usr_include_leave_the_compilers_own_in_order(use_nvcc, tmp_path, monkeypatch):
    use_nvcc("default")
    sources = shutil.copytree(build.SOURCES, tmp_path / "csrc")
    (sources / "plugin.cpp").write_text("#include <cstdlib>\n")
    monkeypatch.setattr(build, "SOURCES", sources)
    assert build.compile_library(tmp_path / "lib.so", ["87"], Path("/usr/include")) == ""


@pytest.mark.parametrize("cuda", ["11.2", "12.2", "default"])
def test_the_plugin_compiles_with_no_warning(use_nvcc, cuda, headers, tmp_path):
    use_nvcc(cuda)
    assert build.compile_library(tmp_path / "lib.so", ["75"], headers) == ""


@pytest.mark.parametrize("architecture", ["50", "60", "70"])
def test_jetpack_4s_compiler_takes_the_device_code(compilers, architecture):
    flags = ["--std=c++14", f"-arch=compute_{architecture}", f"-I{build.SOURCES}", f"-I{toolkit.SOURCES / 'include'}"]
    program = [sys.executable, Path(__file__).with_name("nvrtc.py"), *flags]
    environment = dict(os.environ, LD_LIBRARY_PATH=str(compilers / "nvrtc-10.2/lib"))
    result = subprocess.run(program, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert (
        "release 10.2" in result.stdout and result.stdout.count(".entry") == KERNELS and ".local" not in result.stdout
    )


def test_the_kernel_tests_pass_under_address_sanitizer(address_sanitizer):
    cpp = subprocess.check_output(["g++", "-print-file-name=libstdc++.so"], text=True).strip()
    environment = dict(os.environ, LD_PRELOAD=f"{address_sanitizer} {cpp}", ASAN_OPTIONS="detect_leaks=0")
    tests = ["tests/plugins/test_nms.py", "tests/plugins/test_preprocess.py", "-k", "not numpy"]
    program = [sys.executable, "-m", "pytest", "--sanitize", "-q", "-s", "-p", "no:cacheprovider", *tests]
    result = subprocess.run(program, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


def test_two_processes_that_start_at_once_share_one_library(emulator, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    program = [sys.executable, "-c", "from yolo_edge.plugins.library import load_library; load_library('72')"]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(subprocess.call, [program] * 2)) == [0, 0]
    (library,) = build.cache_folder("cuda").iterdir()
    built = library.stat().st_mtime_ns
    assert build.cached_library("72", None).stat().st_mtime_ns == built


def test_the_cache_is_keyed_by_source_cuda_tensorrt_and_architecture(monkeypatch, tmp_path):
    def key(source="a", cuda="10.2", tensorrt="8", architecture="53"):
        (tmp_path / "NvInferVersion.h").write_text(tensorrt)
        monkeypatch.setattr(build, "source_digest", lambda: source)
        monkeypatch.setattr(subprocess, "check_output", lambda _: cuda.encode())
        return build.cached_library(architecture, tmp_path)

    monkeypatch.setattr(build, "find_nvcc", str)
    monkeypatch.setattr(build, "compile_library", lambda *_: None)
    assert len({key(), key(), key(source="b"), key(cuda="11.4"), key(tensorrt="10"), key(architecture="62")}) == 5


def test_a_library_built_ahead_of_time_needs_no_compiler(emulator, monkeypatch, tmp_path):
    program = [sys.executable, "-m", "yolo_edge.plugins", "--arch", "72,87", "--no-plugin", "-o", tmp_path / "lib.so"]
    subprocess.run(program, check=True)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("YOLO_EDGE_LIBRARY", str(tmp_path / "lib.so"))
    assert load_library("87").path == str(tmp_path / "lib.so")
    with pytest.raises(YoloEdgeError, match="without the plugin"):
        load_library("87", 10)
    monkeypatch.setattr(build, "source_digest", lambda: "newer")
    with pytest.raises(YoloEdgeError, match="from another yolo-edge"):
        Library(str(tmp_path / "lib.so"))


def test_headers_of_another_tensorrt_are_refused(monkeypatch, tmp_path):
    (tmp_path / "NvInferVersion.h").write_text("#define NV_TENSORRT_MAJOR 8 //!< major\n")
    monkeypatch.setenv("TENSORRT_INCLUDE_DIR", str(tmp_path))
    assert build.find_headers(8) == tmp_path
    with pytest.raises(YoloEdgeError, match="not those of TensorRT 10"):
        build.find_headers(10)


def test_a_compiler_error_is_one_line(use_nvcc, tmp_path):
    use_nvcc("default")
    with pytest.raises(YoloEdgeError, match=r"^nvcc could not build the CUDA library: .*compute_1'?$"):
        build.compile_library(tmp_path / "lib.so", ["1"], None)
    assert not list(tmp_path.iterdir())
