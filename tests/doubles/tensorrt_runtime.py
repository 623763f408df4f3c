"""The running half of the TensorRT double. ONNX Runtime computes the network, as a host function on the stream.

It works over the emulator and over a real GPU. It proves call order and buffers, not TensorRT.
"""

import ctypes
import importlib
import pickle
from types import SimpleNamespace

import numpy as np

from tests.doubles.gpu import driver_library
from tests.doubles.plugins import laid_out
from tests.doubles.tensorrt_builder import plain_session

_WORKSPACE_BYTES_AN_IMAGE = 2 << 20


class Runtime:
    def __init__(self, double, logger):
        self._double, self._logger = double, logger

    def deserialize_cuda_engine(self, content):
        plan = pickle.loads(content) if content.startswith(b"\x80") else {"version": None}
        if plan["version"] != self._double.version:
            self._logger.log(1, "Version tag does not match")
            return None
        return _engine(self._double, plan)


def _engine(double, plan):
    tensors = plan["inputs"] + plan["outputs"]
    profile = {name: [(n, *shape[1:]) for n in (1, plan["batch"], plan["batch"])] for name, _, shape in plan["inputs"]}
    shared = SimpleNamespace(session=plain_session(plan["graph"]), profiles_in_use=set())
    engine, memory_bytes = SimpleNamespace(num_optimization_profiles=plan["profiles"]), _memory_offsets(plan)[-1]

    def without_memory(choice):
        assert (choice.strategy if double.rtx else choice) == "USER_MANAGED"
        return Context(double, plan, shared, choice if double.rtx else None)

    if double.version < (10,):
        bindings = [
            (name + f" [profile {number}]" * bool(number), dtype, shape, name in profile)
            for number in range(plan["profiles"])
            for name, dtype, shape in tensors
        ]
        engine.device_memory_size, engine.num_bindings = memory_bytes, len(bindings)
        engine.create_execution_context_without_device_memory = lambda: without_memory("USER_MANAGED")
        engine.get_binding_name = lambda index: bindings[index][0]
        engine.get_binding_dtype = lambda index: bindings[index][1]
        engine.get_binding_shape = lambda index: bindings[index][2]
        engine.binding_is_input = lambda index: bindings[index][3]
        engine.get_profile_shape = lambda number, index: profile[tensors[index][0]]
    else:
        engine.device_memory_size_v2, engine.create_execution_context = memory_bytes, without_memory
    if double.version >= (8, 5):
        engine.get_tensor_mode = profile.__contains__
        engine.get_tensor_profile_shape = lambda name, number: profile[name]
        engine.num_io_tensors = len(tensors)
        engine.get_tensor_name = lambda index: tensors[index][0]
        engine.get_tensor_dtype = {name: dtype for name, dtype, _ in tensors}.__getitem__
        engine.get_tensor_shape = {name: shape for name, _, shape in tensors}.__getitem__
    if double.rtx:
        engine.create_runtime_config = _RuntimeConfig
    return engine


class _RuntimeConfig:
    strategy = cache = None
    dynamic_shapes_kernel_specialization_strategy = "LAZY"

    def set_execution_context_allocation_strategy(self, strategy):
        self.strategy = strategy

    def create_runtime_cache(self):
        """It holds the batch sizes that have good kernels."""
        sizes = set()
        return SimpleNamespace(sizes=sizes, deserialize=sizes.update, serialize=lambda: bytes(sorted(sizes)))

    def set_runtime_cache(self, cache):
        self.cache = cache


def _batched(tensors, batch):
    return [(tensor[-2], (batch, *tensor[-1][1:])) for tensor in tensors]


def _empty_heads(plan, batch):
    return [laid_out(np.zeros(shape, dtype), plan["layout"]) for dtype, shape in _batched(plan["heads"], batch)]


def _memory_offsets(plan):
    """Of each head and of the plugin's workspace in a context's memory, and of its end."""
    if plan["plugin"] is None:
        return [0]
    sizes = [head.nbytes for head in _empty_heads(plan, plan["batch"])] + [_WORKSPACE_BYTES_AN_IMAGE * plan["batch"]]
    return [0, *np.cumsum([(size + 255) // 256 * 256 for size in sizes]).tolist()]


def _capsule_address(capsule):
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)


class Context:
    profiler = None

    def __init__(self, double, plan, shared, rtx_config):
        self._double, self._plan, self._shared, self._rtx_config = double, plan, shared, rtx_config
        self._names = [name for name, _, _ in plan["inputs"] + plan["outputs"]]
        self._batches = {name: shape[0] for name, _, shape in plan["inputs"]}
        self._addresses, self._memory, self._network = {}, None, None
        # Only the first context of TensorRT 8 starts with a profile.
        self._profile = None if double.version < (10,) and shared.profiles_in_use else 0
        shared.profiles_in_use.add(0)
        self._plugin = plan["plugin"] and double.plugins.clone(double.plugins.deserialize(plan["plugin"]))
        self._offsets = _memory_offsets(plan)

    def __getattr__(self, name):
        version = self._double.version
        by_index = "get_binding_shape", "set_binding_shape", "execute_async_v2"
        by_name = "get_tensor_shape", "set_input_shape", "set_tensor_address", "execute_async_v3"
        has = {**dict.fromkeys(by_index, version < (10,)), **dict.fromkeys(by_name, version >= (8, 5))}
        if dict(has, set_device_memory=version >= (10, 1)).get(name):
            return getattr(self, "_" + name)
        raise AttributeError(name)

    def _take_memory(self, memory):
        self._memory = _capsule_address(memory) if self._double.version < (8, 5) else memory + 0

    device_memory = property(None, _take_memory)

    def _set_device_memory(self, memory, size):
        assert size >= self._offsets[-1]
        self._memory = memory

    def set_optimization_profile_async(self, number, stream):
        if number in self._shared.profiles_in_use or number >= self._plan["profiles"]:
            raise RuntimeError("Error in set optimization profile async.")
        self._shared.profiles_in_use.add(number)
        self._profile = number

    def _own_bindings(self):
        return range(self._profile * len(self._names), (self._profile + 1) * len(self._names))

    def _get_binding_shape(self, index):
        return self._get_tensor_shape(self._names[self._own_bindings().index(index)])

    def _get_tensor_shape(self, name):
        shape = (self._plan["inputs"] + self._plan["outputs"])[self._names.index(name)][2]
        return (self._batches["images"], *shape[1:])

    def _set_binding_shape(self, index, shape):
        return self._set_input_shape(self._names[self._own_bindings().index(index)], shape)

    def _set_input_shape(self, name, shape):
        assert self._network is None, "this would spoil the graphs that were captured from the context"
        self._batches[name] = shape[0]
        return self._profile is not None and 1 <= shape[0] <= self._plan["batch"]

    def _set_tensor_address(self, name, address):
        self._addresses[name] = address
        return name in self._names and address % 256 == 0

    def _execute_async_v2(self, bindings, stream):
        assert len(bindings) == self._plan["profiles"] * len(self._names)
        self._addresses = {name: bindings[index] for name, index in zip(self._names, self._own_bindings())}
        return self._execute_async_v3(stream)

    def _execute_async_v3(self, stream):
        double, plan = self._double, self._plan
        (batch,) = set(self._batches.values())
        assert batch > 0 and stream and self._memory
        addresses = [self._addresses[name] for name in self._names]
        if self.profiler is not None:
            self.profiler.report_layer_time("the double's one layer", 1.5)
        # The first run allocates, and so cannot be captured.
        allocates = self._network is None or (double.rtx and "REQUIRE_USER_ALLOCATION" not in plan["flags"])
        if double.synchronizes or allocates:
            driver_library().cuStreamSynchronize(ctypes.c_void_p(stream))
        self._network = self._network or _Network(double, plan, self._shared.session, batch)
        if double.rtx:
            self._specialize(batch)
        if not self._plugin:
            self._network.enqueue(addresses[0], addresses[1:], stream)
            return True
        *heads, workspace = (self._memory + offset for offset in self._offsets[:-1])
        self._network.enqueue(addresses[0], heads, stream)
        tensors = _batched(plan["heads"] + plan["inputs"][1:], batch), _batched(plan["outputs"], batch)
        assert double.plugins.workspace_bytes(self._plugin, *tensors) <= self._offsets[-1] - self._offsets[-2]
        return double.plugins.enqueue(self._plugin, *tensors, heads + addresses[1:], workspace, stream, plan["layout"])

    def _specialize(self, batch):
        config = self._rtx_config
        assert config.dynamic_shapes_kernel_specialization_strategy == "EAGER", "a graph would keep fallback kernels"
        self._double.compilations += batch not in config.cache.sizes
        config.cache.sizes.add(batch)


class _Network:
    def __init__(self, double, plan, session, batch):
        driver, self._cuda = importlib.import_module("pycuda.driver"), driver_library()
        ((dtype, shape),) = _batched(plan["inputs"][:1], batch)
        self._images, *self._heads = images, *heads = [
            driver.pagelocked_zeros(like.nbytes, np.uint8).view(like.dtype).reshape(like.shape)
            for like in [np.zeros(shape, dtype), *_empty_heads(plan, batch)]
        ]
        graph_type = np.float16 if "float16" in session.get_inputs()[0].type else np.float32

        def compute(_):
            inputs = {"images": np.ascontiguousarray(double.distort_input(images), graph_type)}
            for head, values in zip(heads, session.run(None, inputs)):
                head[:] = laid_out(double.distort(values), plan["layout"])

        self._compute = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(compute)

    def enqueue(self, images, heads, stream):
        stream = ctypes.c_void_p(stream)
        self._copy(self._images.ctypes.data, images, self._images.nbytes, stream)
        assert self._cuda.cuLaunchHostFunc(stream, self._compute, None) == 0
        for host, address in zip(self._heads, heads):
            self._copy(address, host.ctypes.data, host.nbytes, stream)

    def _copy(self, to, source, size, stream):
        pointers = ctypes.c_void_p(to), ctypes.c_void_p(source)
        assert self._cuda.cuMemcpyAsync(*pointers, ctypes.c_size_t(size), stream) == 0
