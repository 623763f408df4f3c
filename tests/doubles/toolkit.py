"""A CUDA toolkit whose nvcc is g++ with the emulator's headers, so that the product's own build runs unchanged."""

import importlib.util
import re
import shlex
import subprocess
from pathlib import Path

SOURCES = Path(__file__).parent / "cuda"
LIBRARY, DRIVER = "libcuda_emulator.so", "libcuda.so.1"

_NVCC = """#!/bin/bash
[ "$1" = --version ] && echo "emulator in $0" && exit
arguments=()
while [ $# -gt 0 ]; do
    case "$1" in
        --fmad=false) arguments+=(-ffp-contract=off) ;;
        -O3) ;;
        -gencode) shift ;;
        -Xcompiler) shift; arguments+=(${{1//,/ }}) ;;
        */launchers.cu) launchers=$1; arguments+=(-x c++ - -x none) ;;
        *.cu) arguments+=(-x c++ "$1" -x none) ;;
        *) arguments+=("$1") ;;
    esac
    shift
done
exec {compiler} -Wno-unknown-pragmas -Werror "${{arguments[@]}}" {library} <<UNIT
#include "$launchers"
#include "{kernels}"
UNIT
"""


def install(home, sanitize=False):
    """Fill a folder for CUDA_HOME."""
    compiler = ["g++", "-O2", "-g1", "-isystem", str(SOURCES / "include")]
    fibers = ["-std=c++14", "-shared", "-fPIC", "-pthread"]
    (home / "bin").mkdir(parents=True)
    sources = [str(SOURCES / name) for name in ("threads.cpp", "streams.cpp", "driver.cpp")]
    # Without a version of their own, its functions would lose to those of the real runtime that PyTorch loads.
    subprocess.run([*compiler, *fibers, "-Wl,--default-symver", *sources, "-o", str(home / LIBRARY)], check=True)
    if sanitize:
        compiler += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    nvcc = home / "bin" / "nvcc"
    paths = {"library": shlex.quote(str(home / LIBRARY)), "kernels": SOURCES / "kernels.cpp"}
    nvcc.write_text(_NVCC.format(compiler=" ".join(map(shlex.quote, compiler)), **paths))
    nvcc.chmod(0o755)
    return home


def install_driver(home):
    """Make the libcuda.so.1 for the installed pycuda. Calls that the emulator lacks abort the process."""

    def driver_calls(library, kind):
        symbols = subprocess.check_output(["nm", "-D", kind, str(library)], universal_newlines=True)
        return set(re.findall(r" (cu[A-Z]\w+)", symbols))

    (binding,) = Path(importlib.util.find_spec("pycuda").origin).parent.glob("_driver*.so")
    lacking = driver_calls(binding, "--undefined-only") - driver_calls(home / LIBRARY, "--defined-only")
    source = "#include <stdio.h>\n#include <stdlib.h>\n" + "".join(
        f'void {name}(void) {{ fputs("the emulator lacks {name}\\n", stderr); abort(); }}\n' for name in lacking
    )
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{DRIVER},--no-as-needed", str(home / LIBRARY)]
    subprocess.run(["gcc", *flags, "-x", "c", "-", "-o", str(home / DRIVER)], input=source.encode(), check=True)
    return home / DRIVER
