"""The differences between TensorRT 8.2, 8.5, 10, 11 and TensorRT-RTX. Runner has those of running an engine."""

import collections
import functools
import importlib
import importlib.util
import logging
import re
from pathlib import Path
from typing import Any, Callable, Deque, Dict, List, Optional, Sequence, Tuple

import numpy as np

from yolo_edge.base.errors import NoTacticError, YoloEdgeError
from yolo_edge.base.files import cache_folder
from yolo_edge.plugins.abi import PLUGIN_FIELD, PLUGIN_NAME, PLUGIN_VERSION, Config

log = logging.getLogger(__name__)

LIBRARIES = ("tensorrt", "tensorrt_rtx")
_EXTERNAL_TACTICS = ("CUBLAS", "CUBLAS_LT", "CUDNN")


def installed_libraries() -> List[str]:
    return [name for name in LIBRARIES if importlib.util.find_spec(name)]


class TensorRt:
    def __init__(self, library: str) -> None:
        self.library, self.is_rtx = library, library == "tensorrt_rtx"
        self.title = "TensorRT-RTX" if self.is_rtx else "TensorRT"
        try:
            self.api: Any = importlib.import_module(library)
        except ImportError as error:
            fix = "on a Jetson, make the venv with --system-site-packages"
            extra = "rtx" if self.is_rtx else "gpu"
            raise YoloEdgeError(f"cannot import {library} ({error}); install the [{extra}] extra, or {fix}") from None
        self.version: str = self.api.__version__
        self.major = int(self.version.split(".")[0])
        # Without precision flags, the graph's own tensor types decide.
        self.strongly_typed = not hasattr(self.api.BuilderFlag, "FP16")
        self.is_version_8 = self.major == 8 and not self.is_rtx
        self._errors: Deque[str] = collections.deque(maxlen=4)
        self.logger = self._make_logger()

    def failure(self, action: str) -> YoloEdgeError:
        """TensorRT reports failure by returning nothing, and tells only its logger why."""
        reasons = " | ".join(" ".join(message.split()) for message in self._errors) or "it gave no reason"
        self._errors.clear()
        kind = NoTacticError if "could not find any implementation" in reasons.lower() else YoloEdgeError
        return kind(f"{self.title} {self.version} could not {action}: {reasons}")

    def cache_file(self, purpose: str, gpu_name: str) -> Path:
        return cache_folder(purpose) / re.sub(r"[^\w.]+", "-", f"{gpu_name}-{self.version}.cache")

    def start(self, part: str) -> Any:
        """A new Builder or Runtime."""
        try:
            return getattr(self.api, part)(self.logger)
        except TypeError:  # how the bindings report a constructor that failed
            self._errors.append("check that the NVIDIA driver is new enough for its CUDA")
            raise self.failure("start") from None

    def parse(self, builder: Any, graph: bytes) -> Tuple[Any, Any]:
        """A network, and the parser that owns its weights."""
        self._errors.clear()
        flags = self.api.NetworkDefinitionCreationFlag
        flag = flags.STRONGLY_TYPED if self.strongly_typed else flags.EXPLICIT_BATCH
        network = builder.create_network(1 << int(flag))
        parser = self.api.OnnxParser(network, self.logger)
        if not parser.parse(graph):
            self._errors.clear()  # the parser's own list says the same more briefly
            self._errors.extend(str(parser.get_error(index)) for index in range(parser.num_errors))
            raise self.failure("read the ONNX graph")
        return network, parser

    def configure(self, builder: Any, precision: str, workspace_bytes: Optional[int]) -> Any:
        """`workspace_bytes` is None where there is no GPU."""
        config, flags = builder.create_builder_config(), self.api.BuilderFlag
        if not self.strongly_typed and precision != "fp32":
            config.set_flag(flags.FP16)
        if not self.strongly_typed and precision == "int8":
            config.set_flag(flags.INT8)  # the scales are in the graph, so there is no calibrator
        if precision == "fp32":
            config.clear_flag(flags.TF32)  # which would round every product to FP16's precision
        if self.is_rtx:
            config.set_flag(flags.REQUIRE_USER_ALLOCATION)  # or no CUDA graph can capture the engine
        if workspace_bytes is None:
            return config
        if hasattr(config, "set_memory_pool_limit"):
            config.set_memory_pool_limit(self.api.MemoryPoolType.WORKSPACE, workspace_bytes)
        else:
            config.max_workspace_size = workspace_bytes
        if self.is_rtx:
            config.num_compute_capabilities = 1
            config.set_compute_capability(self.api.ComputeCapability.CURRENT, 0)
        return config

    def avoid_external_tactics(self, config: Any) -> None:
        """Every process that runs a TensorRT 8 engine would load cuDNN and cuBLAS: some 400 MB, and seconds."""
        if self.is_version_8:
            external = sum(1 << int(getattr(self.api.TacticSource, name)) for name in _EXTERNAL_TACTICS)
            config.set_tactic_sources(config.get_tactic_sources() & ~external)

    def add_plugin(self, network: Any, inputs: Sequence[Any], config: Config) -> Tuple[Any, Any]:
        """The NMS layer, and the plugin that must outlive the build."""
        registry, takes_v3 = self.api.get_plugin_registry(), hasattr(network, "add_plugin_v3")
        creator = (registry.get_creator if takes_v3 else registry.get_plugin_creator)(PLUGIN_NAME, PLUGIN_VERSION, "")
        if creator is None:
            raise self.failure("find the plugin")
        words = np.frombuffer(bytearray(config), np.int32)
        fields = self.api.PluginFieldCollection(
            [self.api.PluginField(PLUGIN_FIELD, words, self.api.PluginFieldType.INT32)]
        )
        phase = [self.api.TensorRTPhase.BUILD] if takes_v3 else []
        plugin = creator.create_plugin(PLUGIN_NAME, fields, *phase)
        if plugin is None:
            raise self.failure("create the plugin")
        layer = network.add_plugin_v3(inputs, [], plugin) if takes_v3 else network.add_plugin_v2(inputs, plugin)
        if layer is None:
            raise self.failure("add the plugin")
        return layer, plugin

    def report_progress(self, config: Any, report: Callable[[str], None]) -> Any:
        """Have the build call `report` with each step, for as long as the result lives. TensorRT 8 reports nothing."""
        if not hasattr(self.api, "IProgressMonitor"):
            return None
        steps: Dict[str, int] = {}

        def step_complete(_: Any, phase: str, step: int) -> bool:
            report(f"{phase} {step + 1}/{steps.get(phase)}")
            return True  # to go on

        methods = {
            "phase_start": lambda _, phase, parent, count: steps.update({phase: count}),
            "step_complete": step_complete,
            "phase_finish": lambda _, phase: None,
        }
        monitor = config.progress_monitor = type("Monitor", (self.api.IProgressMonitor,), methods)()
        return monitor

    def _make_logger(self) -> Any:
        severities = self.api.ILogger.Severity

        def record(_: Any, severity: Any, message: str) -> None:
            if int(severity) <= int(severities.ERROR):
                self._errors.append(message)
            if int(severity) <= int(severities.INFO):
                log.debug("%s: %s", self.title, message)

        return type("Recorder", (self.api.ILogger,), {"log": record})()


# TensorRT keeps the first logger it is given for as long as the process lives.
load_tensorrt = functools.lru_cache(maxsize=None)(TensorRt)
