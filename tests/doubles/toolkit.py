"""A CUDA toolkit whose nvcc is g++ with the emulator's headers, so that the product's own build runs unchanged."""

import shlex
import subprocess
from pathlib import Path

SOURCES = Path(__file__).parent / "cuda"
LIBRARY = "libcuda_emulator.so"

_NVCC = """#!/bin/bash
[ "$1" = --version ] && echo "emulator in $0" && exit
arguments=()
while [ $# -gt 0 ]; do
    case "$1" in
        --fmad=false) arguments+=(-ffp-contract=off) ;;
        -O3) ;;
        -gencode) shift ;;
        -Xcompiler) shift; arguments+=(${{1//,/ }}) ;;
        *.cu) arguments+=(-x c++ "$1" -x none) ;;
        *) arguments+=("$1") ;;
    esac
    shift
done
exec {compiler} -Wno-unknown-pragmas -Werror "${{arguments[@]}}" {library}
"""


def install(home, sanitize=False):
    """Fill a folder for CUDA_HOME."""
    compiler = ["g++", "-O2", "-g1", "-isystem", str(SOURCES / "include")]
    fibers = ["-std=c++14", "-shared", "-fPIC", "-pthread", "-fcf-protection=none"]
    (home / "bin").mkdir(parents=True)
    sources = [str(SOURCES / "threads.cpp"), str(SOURCES / "streams.cpp")]
    # Without a version of their own, its functions would lose to those of the real runtime that PyTorch loads.
    subprocess.run([*compiler, *fibers, "-Wl,--default-symver", *sources, "-o", str(home / LIBRARY)], check=True)
    if sanitize:
        compiler += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    nvcc = home / "bin" / "nvcc"
    nvcc.write_text(
        _NVCC.format(compiler=" ".join(map(shlex.quote, compiler)), library=shlex.quote(str(home / LIBRARY)))
    )
    nvcc.chmod(0o755)
    return home
