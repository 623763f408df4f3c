"""A loaded engine and its execution contexts, on every TensorRT."""

import collections
import contextlib
import ctypes
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from yolo_edge.base.errors import StaleEngineError, YoloEdgeError
from yolo_edge.base.files import replacing
from yolo_edge.runtime.trt.api import TensorRt
from yolo_edge.runtime.trt.cuda import Gpu

Shape = Tuple[int, ...]

_PROFILED_RUNS = 20


class Tensor(NamedTuple):
    shape: Shape  # with -1 where each context chooses
    dtype: Any  # TensorRT's
    is_input: bool


class Runner:
    """Its contexts share one block of working memory, so only one of them may run at a time."""

    def __init__(self, tensorrt: TensorRt, gpu: Gpu, plan: bytes) -> None:
        self._tensorrt = tensorrt
        self._runtime = tensorrt.start("Runtime")
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise StaleEngineError(str(tensorrt.failure("load the engine")))
        self._by_name = hasattr(engine, "num_io_tensors")
        self.tensors = self._named_tensors() if self._by_name else self._numbered_tensors()
        # TensorRT 8 wants a profile for each context. Later versions have no limit.
        self.max_contexts: Optional[int] = engine.num_optimization_profiles if tensorrt.is_version_8 else None
        newer = hasattr(engine, "device_memory_size_v2")
        self._memory_bytes = engine.device_memory_size_v2 if newer else engine.device_memory_size
        self._memory = gpu.allocate(max(self._memory_bytes, 1))
        self._kernels = _RtxKernels(tensorrt, gpu, engine) if tensorrt.is_rtx else None
        self._contexts: List[Context] = []

    def is_half(self, name: str) -> bool:
        return bool(self.tensors[name].dtype == self._tensorrt.api.float16)

    def best_input_shapes(self) -> Dict[str, Shape]:
        """The shapes that the engine was tuned for."""
        shapes = {}
        for index, (name, tensor) in enumerate(self.tensors.items()):
            if tensor.is_input and min(tensor.shape, default=0) >= 0:
                shapes[name] = tensor.shape
            elif tensor.is_input and self._by_name:
                shapes[name] = tuple(self._engine.get_tensor_profile_shape(name, 0)[1])
            elif tensor.is_input:
                shapes[name] = tuple(self._engine.get_profile_shape(0, index)[1])
        return shapes

    def new_context(self, input_shapes: Dict[str, Shape], stream: Any) -> "Context":
        native = self._context_without_memory()
        if native is None:
            raise self._tensorrt.failure("make an execution context")
        profile = len(self._contexts) if self._tensorrt.is_version_8 else 0
        if profile:
            try:
                native.set_optimization_profile_async(profile, stream.handle)
            except RuntimeError:
                raise self._tensorrt.failure(f"select profile {profile}") from None
        if hasattr(native, "set_device_memory"):
            native.set_device_memory(self._memory, self._memory_bytes)
        else:
            native.device_memory = self._memory if self._by_name else _as_capsule(self._memory)
        names = list(self.tensors)
        context = (
            Context(self._tensorrt, native, names, stream.handle)
            if self._by_name
            else _NumberedContext(self._tensorrt, native, names, stream.handle, profile, self._engine.num_bindings)
        )
        self._contexts.append(context)
        for name, shape in input_shapes.items():
            if shape != self.tensors[name].shape and not context.set_shape(name, shape):
                raise self._tensorrt.failure(f"give {name} the shape {shape}")
        return context

    def save_kernels(self) -> None:
        """Once every context has run."""
        if self._kernels is not None:
            self._kernels.save()

    def close(self) -> None:
        while self._contexts:  # in this order: each needs the next
            self._contexts.pop().close()
        self._kernels = None
        self._engine = None
        self._runtime = None

    def _context_without_memory(self) -> Any:
        if self._kernels is not None:
            return self._engine.create_execution_context(self._kernels.config)
        if self._tensorrt.is_version_8:
            return self._engine.create_execution_context_without_device_memory()
        return self._engine.create_execution_context(self._tensorrt.api.ExecutionContextAllocationStrategy.USER_MANAGED)

    def _named_tensors(self) -> Dict[str, Tensor]:
        engine, as_input = self._engine, self._tensorrt.api.TensorIOMode.INPUT
        return {
            name: Tensor(
                tuple(engine.get_tensor_shape(name)),
                engine.get_tensor_dtype(name),
                engine.get_tensor_mode(name) == as_input,
            )
            for name in map(engine.get_tensor_name, range(engine.num_io_tensors))
        }

    def _numbered_tensors(self) -> Dict[str, Tensor]:
        engine = self._engine
        return {
            engine.get_binding_name(index): Tensor(
                tuple(engine.get_binding_shape(index)), engine.get_binding_dtype(index), engine.binding_is_input(index)
            )
            for index in range(engine.num_bindings // engine.num_optimization_profiles)
        }


class Context:
    """An engine at one set of shapes, on one stream."""

    def __init__(self, tensorrt: TensorRt, native: Any, names: List[str], stream: int) -> None:
        self._tensorrt, self._native, self._names, self._stream = tensorrt, native, names, stream

    def set_shape(self, name: str, shape: Shape) -> bool:
        return self._native.set_input_shape(name, shape)

    def shape(self, name: str) -> Shape:
        return tuple(self._native.get_tensor_shape(name))

    def bind(self, addresses: Dict[str, int]) -> None:
        if not all(self._native.set_tensor_address(name, addresses[name]) for name in self._names):
            raise self._tensorrt.failure("bind the engine's tensors")

    def enqueue(self) -> None:
        if not self._execute():
            raise self._tensorrt.failure("run the engine")

    def time_layers(self, wait: Callable[[], Any]) -> Dict[str, float]:
        """Median milliseconds by layer. `wait` synchronises the stream."""
        times: Dict[str, List[float]] = collections.defaultdict(list)
        methods = {"report_layer_time": lambda _, layer, milliseconds: times[layer].append(milliseconds)}
        self._native.profiler = type("Recorder", (self._tensorrt.api.IProfiler,), methods)()
        for _ in range(_PROFILED_RUNS):
            self.enqueue()
            wait()
        return {layer: float(np.median(samples)) for layer, samples in times.items()}

    def close(self) -> None:
        self._native = None

    def _execute(self) -> bool:
        return self._native.execute_async_v3(self._stream)


class _NumberedContext(Context):
    """Before TensorRT 8.5, tensors go by number, and each profile has numbers of its own."""

    def __init__(
        self, tensorrt: TensorRt, native: Any, names: List[str], stream: int, profile: int, binding_count: int
    ) -> None:
        super().__init__(tensorrt, native, names, stream)
        self._numbers = {name: number for number, name in enumerate(names, profile * len(names))}
        self._bindings = [0] * binding_count

    def set_shape(self, name: str, shape: Shape) -> bool:
        return self._native.set_binding_shape(self._numbers[name], shape)

    def shape(self, name: str) -> Shape:
        return tuple(self._native.get_binding_shape(self._numbers[name]))

    def bind(self, addresses: Dict[str, int]) -> None:
        for name, number in self._numbers.items():
            self._bindings[number] = addresses[name]

    def _execute(self) -> bool:
        return self._native.execute_async_v2(self._bindings, self._stream)


class _RtxKernels:
    """TensorRT-RTX starts on slow kernels while it compiles good ones, and a graph would keep the slow ones for ever.

    So it is told to compile first, and what it compiled is kept for the next start.
    """

    def __init__(self, tensorrt: TensorRt, gpu: Gpu, engine: Any) -> None:
        api, self._path = tensorrt.api, tensorrt.cache_file("kernels", gpu.name)
        self.config = engine.create_runtime_config()
        self.config.set_execution_context_allocation_strategy(api.ExecutionContextAllocationStrategy.USER_MANAGED)
        self.config.dynamic_shapes_kernel_specialization_strategy = api.DynamicShapesKernelSpecializationStrategy.EAGER
        self._cache = self.config.create_runtime_cache()
        self._stored = self._path.read_bytes() if self._path.exists() else b""
        if self._stored:
            self._cache.deserialize(self._stored)  # which leaves it empty if they are damaged or from another driver
        self.config.set_runtime_cache(self._cache)

    def save(self) -> None:
        content = bytes(self._cache.serialize())
        if content != self._stored:
            with contextlib.suppress(YoloEdgeError, OSError), replacing(self._path) as draft:  # a cache is optional
                draft.write_bytes(content)


def _as_capsule(address: int) -> Any:
    """The only form in which the bindings before 8.5 take a context's memory."""
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    return signature(("PyCapsule_New", ctypes.pythonapi))(address, None, None)
