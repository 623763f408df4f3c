"""The differences between TensorRT 8.2, 8.5, 10, 11 and TensorRT-RTX. No other module asks for a version."""

import collections
import functools
import importlib
import importlib.util
import logging
from typing import Any, Callable, Deque, Dict, List, Optional, Sequence, Tuple

import numpy as np

from yolo_edge.errors import YoloEdgeError
from yolo_edge.plugins.structs import PLUGIN_FIELD, PLUGIN_NAME, PLUGIN_VERSION, Config

log = logging.getLogger(__name__)

LIBRARIES = ("tensorrt", "tensorrt_rtx")
_PROFILED_RUNS = 20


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
        self._errors: Deque[str] = collections.deque(maxlen=4)
        self.logger = self._make_logger()

    def failure(self, action: str) -> YoloEdgeError:
        """TensorRT reports failure by returning nothing, and tells only its logger why."""
        reasons = " | ".join(" ".join(message.split()) for message in self._errors) or "it gave no reason"
        self._errors.clear()
        return YoloEdgeError(f"{self.title} {self.version} could not {action}: {reasons}")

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

    def report_progress(self, config: Any, report: Callable[[str], bool]) -> Any:
        """Have the build call `report`, which returns False to cancel it. TensorRT 8 reports nothing."""
        if not hasattr(self.api, "IProgressMonitor"):
            return None
        steps: Dict[str, int] = {}

        def step_complete(_: Any, phase: str, step: int) -> bool:
            return report(f"{phase} {step + 1}/{steps.get(phase)}")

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


class Runner:
    """A loaded engine and its one execution context."""

    def __init__(self, tensorrt: TensorRt, plan: bytes) -> None:
        self._tensorrt = tensorrt
        self._runtime = tensorrt.start("Runtime")
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan)
        self._context: Any = None if engine is None else engine.create_execution_context()
        if self._context is None:
            raise tensorrt.failure("load the engine")
        self._by_name = hasattr(engine, "num_io_tensors")
        if self._by_name:
            names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
            layouts = [(engine.get_tensor_shape(name), engine.get_tensor_dtype(name)) for name in names]
        else:
            names = [engine.get_binding_name(index) for index in range(engine.num_bindings)]
            layouts = [(engine.get_binding_shape(i), engine.get_binding_dtype(i)) for i in range(len(names))]
        self.shapes = {name: tuple(shape) for name, (shape, _) in zip(names, layouts)}
        self.is_half = {name: dtype == tensorrt.api.float16 for name, (_, dtype) in zip(names, layouts)}
        self._bindings: List[int] = []

    def bind(self, addresses: Dict[str, int]) -> None:
        self._bindings = [addresses[name] for name in self.shapes]
        if self._by_name and not all(self._context.set_tensor_address(name, addresses[name]) for name in self.shapes):
            raise self._tensorrt.failure("bind the engine's tensors")

    def set_batch(self, inputs: Sequence[str], batch: int) -> None:
        for index, (name, shape) in enumerate(self.shapes.items()):
            if name in inputs and shape[0] < 0:
                self._set_shape(index, name, (batch, *shape[1:]))

    def use_best_shapes(self) -> Dict[str, Tuple[int, ...]]:
        """Give each input the shape that the engine was tuned for, and return every tensor's shape."""
        engine, context = self._engine, self._context
        for index, (name, shape) in enumerate(self.shapes.items()):
            if min(shape, default=0) >= 0:
                continue
            if self._by_name and engine.get_tensor_mode(name) == self._tensorrt.api.TensorIOMode.INPUT:
                self._set_shape(index, name, tuple(engine.get_tensor_profile_shape(name, 0)[1]))
            elif not self._by_name and engine.binding_is_input(index):
                self._set_shape(index, name, tuple(engine.get_profile_shape(0, index)[1]))
        return {
            name: tuple(context.get_tensor_shape(name) if self._by_name else context.get_binding_shape(index))
            for index, name in enumerate(self.shapes)
        }

    def time_layers(self, run: Callable[[], Any]) -> Dict[str, float]:
        """Median milliseconds by layer. `run` enqueues the engine and waits for it."""
        times: Dict[str, List[float]] = collections.defaultdict(list)
        methods = {"report_layer_time": lambda _, layer, milliseconds: times[layer].append(milliseconds)}
        self._context.profiler = type("Recorder", (self._tensorrt.api.IProfiler,), methods)()
        for _ in range(_PROFILED_RUNS):
            run()
        return {layer: float(np.median(samples)) for layer, samples in times.items()}

    def _set_shape(self, index: int, name: str, shape: Tuple[int, ...]) -> None:
        context = self._context
        if not (context.set_input_shape(name, shape) if self._by_name else context.set_binding_shape(index, shape)):
            raise self._tensorrt.failure(f"give {name} the shape {shape}")

    def enqueue(self, stream: int) -> None:
        context = self._context
        if not (
            context.execute_async_v3(stream) if self._by_name else context.execute_async_v2(self._bindings, stream)
        ):
            raise self._tensorrt.failure("run the engine")

    def close(self) -> None:
        self._context = None  # in this order: each needs the next
        self._engine = None
        self._runtime = None
