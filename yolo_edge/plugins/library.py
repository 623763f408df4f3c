"""The C interface of csrc/launchers.h."""

import ctypes
import functools
import os
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_void_p
from typing import Any, Optional, Sequence

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.plugins import build
from yolo_edge.plugins.abi import Config


class Library:
    """Device pointers, streams and graphs are plain integers here."""

    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        try:
            self._dll = ctypes.CDLL(self.path)
            digest = self._declare("source_digest", c_char_p)().decode()
        except (OSError, AttributeError) as error:
            raise YoloEdgeError(f"cannot load the CUDA library: {error}") from None
        if digest != "v" + build.source_digest():
            raise YoloEdgeError(f"{path} is from another yolo-edge; rebuild it with python -m yolo_edge.plugins")
        self.has_plugin = hasattr(self._dll, "yolo_edge_plugin_creator")
        self._error_text = self._declare("error_text", c_char_p, c_int)
        self._config_problem = self._declare("config_problem", c_char_p, POINTER(Config))
        self._workspace_bytes = self._declare("workspace_bytes", c_size_t, POINTER(Config), c_int)
        self._detect = self._checked("detect", POINTER(Config), c_void_p, c_int, c_int, *[c_void_p] * 4)
        self._end_capture = self._declare("end_capture", c_int, c_void_p, POINTER(c_void_p))
        self.preprocess = self._checked("preprocess", *[c_void_p] * 3, *[c_int] * 5, c_float, c_void_p)
        self.begin_capture = self._checked("begin_capture", c_void_p)
        self.launch_graph = self._checked("launch_graph", c_void_p, c_void_p)
        self.destroy_graph = self._checked("destroy_graph", c_void_p)
        self.follow_stream = self._checked("follow_stream", c_void_p, c_void_p)

    def workspace_bytes(self, config: Config, batch: int) -> int:
        problem = self._config_problem(config)
        if problem:
            raise YoloEdgeError(f"the CUDA kernels cannot run this model: {problem.decode()}")
        return self._workspace_bytes(config, batch)

    def detect(
        self,
        config: Config,
        heads: Sequence[int],
        head_format: int,
        batch: int,
        overrides: Optional[int],
        workspace: int,
        outputs: Sequence[int],
        stream: int,
    ) -> None:
        self._detect(config, _pointers(heads), head_format, batch, overrides, workspace, _pointers(outputs), stream)

    def end_capture(self, stream: int) -> Optional[int]:
        """The captured graph, or None if the work could not be captured."""
        graph = c_void_p()
        return None if self._end_capture(stream, graph) else graph.value

    def _declare(self, name: str, result: Any, *arguments: Any) -> Any:
        function = getattr(self._dll, "yolo_edge_" + name)
        function.restype, function.argtypes = result, arguments
        return function

    def _checked(self, name: str, *arguments: Any) -> Any:
        def check(error: int, *_: Any) -> None:
            if error:
                raise YoloEdgeError(f"CUDA failed in {name}: {self._error_text(error).decode()}")

        function = self._declare(name, c_int, *arguments)
        function.errcheck = check
        return function


def _pointers(addresses: Sequence[int]) -> Any:
    return (c_void_p * len(addresses))(*addresses)


_open = functools.lru_cache(maxsize=None)(Library)


def load_library(architecture: str, tensorrt_major: Optional[int] = None) -> Library:
    """The launchers for a GPU. Given a TensorRT version, loading also registers the plugin with it."""
    prebuilt = os.environ.get("YOLO_EDGE_LIBRARY")
    if prebuilt:
        library = _open(prebuilt)
        if tensorrt_major is not None and not library.has_plugin:
            raise YoloEdgeError(f"{prebuilt} was built without the plugin; rebuild it with TensorRT's headers")
        return library
    headers = None if tensorrt_major is None else build.find_headers(tensorrt_major)
    return _open(str(build.cached_library(architecture, headers)))
