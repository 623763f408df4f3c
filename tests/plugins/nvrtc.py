"""Print the PTX of every kernel, as the NVRTC on the library path compiles it: nvrtc.py FLAG..."""

import ctypes
import sys

nvrtc, program, size = ctypes.CDLL("libnvrtc.so.10.2"), ctypes.c_void_p(), ctypes.c_size_t()
headers = "gather", "head_anchor_based", "head_anchor_free", "nms", "preprocess"
source = "".join(f'#include "{header}.cuh"\n' for header in headers).encode()
nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernels.cu", 0, None, None)
kinds = "AnchorBased", "AnchorFree"
detection = [f"{name}<{{}}, yolo_edge::{kind}>" for name in ("gather", "suppress") for kind in kinds]
for kernel in ("preprocess<{}>", *detection):
    for value_type in ("float", "__half"):
        nvrtc.nvrtcAddNameExpression(program, f"yolo_edge::{kernel.format(value_type)}".encode())
flags = [flag.encode() for flag in sys.argv[1:]]
status = nvrtc.nvrtcCompileProgram(program, len(flags), (ctypes.c_char_p * len(flags))(*flags))
for part, stream in (("ProgramLog", sys.stderr), ("PTX", sys.stdout)):
    getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value + 1)
    getattr(nvrtc, f"nvrtcGet{part}")(program, text)
    stream.write(text.value.decode())
sys.exit(status)
