"""The running half of the TensorRT double. ONNX Runtime computes the network, as a host function on the stream.

It works over the emulator and over a real GPU. It proves call order and buffers, not TensorRT.
"""

import ctypes
import importlib
import pickle
from types import SimpleNamespace

import numpy as np

from tests.doubles.tensorrt_builder import plain_session


class Runtime:
    def __init__(self, double, logger):
        self._double, self._logger = double, logger

    def deserialize_cuda_engine(self, content):
        plan = pickle.loads(content)
        if plan["version"] != self._double.version:
            self._logger.log(1, "Version tag does not match")
            return None
        tensors = plan["inputs"] + plan["outputs"]
        profiles = {
            name: [(n, *shape[1:]) for n in (1, plan["batch"], plan["batch"])] for name, _, shape in plan["inputs"]
        }
        engine = SimpleNamespace(create_execution_context=lambda: Context(self._double, plan))
        if self._double.version < (10,):
            engine.num_bindings = len(tensors)
            engine.get_binding_name = lambda index: tensors[index][0]
            engine.get_binding_dtype = lambda index: tensors[index][1]
            engine.get_binding_shape = lambda index: tensors[index][2]
            engine.binding_is_input = lambda index: tensors[index][0] in profiles
            engine.get_profile_shape = lambda profile, index: profiles[tensors[index][0]]
        if self._double.version >= (8, 5):
            engine.get_tensor_mode = profiles.__contains__
            engine.get_tensor_profile_shape = lambda name, profile: profiles[name]
            engine.num_io_tensors = len(tensors)
            engine.get_tensor_name = lambda index: tensors[index][0]
            engine.get_tensor_dtype = {name: dtype for name, dtype, _ in tensors}.__getitem__
            engine.get_tensor_shape = {name: shape for name, _, shape in tensors}.__getitem__
        return engine


def _batched(tensors, batch):
    return [(tensor[-2], (batch, *tensor[-1][1:])) for tensor in tensors]


def _bytes(dtype, shape):
    return int(np.prod(shape)) * np.dtype(dtype).itemsize


class Context:
    profiler = None

    def __init__(self, double, plan):
        self._double, self._plan = double, plan
        self._driver = driver = importlib.import_module("pycuda.driver")
        self._names = [name for name, _, _ in plan["inputs"] + plan["outputs"]]
        self._batches = {name: shape[0] for name, _, shape in plan["inputs"]}
        self._addresses = {}
        self._network = _Network(double, plan)
        self._plugin = None
        if plan["plugin"] is not None:
            self._plugin = double.plugins.clone(double.plugins.deserialize(plan["plugin"]))
            self._heads = [driver.mem_alloc(_bytes(*head)) for head in _batched(plan["heads"], plan["batch"])]
            workspace = double.plugins.workspace_bytes(self._plugin, *self._plugin_tensors(plan["batch"]))
            self._workspace = driver.mem_alloc(workspace)

    def __getattr__(self, name):
        version = self._double.version
        by_index = "get_binding_shape", "set_binding_shape", "execute_async_v2"
        by_name = "get_tensor_shape", "set_input_shape", "set_tensor_address", "execute_async_v3"
        if (name in by_index and version < (10,)) or (name in by_name and version >= (8, 5)):
            return getattr(self, "_" + name)
        raise AttributeError(name)

    def _get_binding_shape(self, index):
        return (self._batches["images"], *(self._plan["inputs"] + self._plan["outputs"])[index][2][1:])

    def _get_tensor_shape(self, name):
        return self._get_binding_shape(self._names.index(name))

    def _set_binding_shape(self, index, shape):
        return self._set_input_shape(self._names[index], shape)

    def _set_input_shape(self, name, shape):
        self._batches[name] = shape[0]
        return 1 <= shape[0] <= self._plan["batch"]

    def _set_tensor_address(self, name, address):
        self._addresses[name] = address
        return name in self._names

    def _execute_async_v2(self, bindings, stream):
        self._addresses = dict(zip(self._names, bindings))
        return self._execute_async_v3(stream)

    def _execute_async_v3(self, stream):
        (batch,) = set(self._batches.values())
        assert batch > 0 and stream
        addresses = [self._addresses[name] for name in self._names]
        if self.profiler is not None:
            self.profiler.report_layer_time("the double's one layer", 1.5)
        if self._double.synchronizes:
            self._driver.emulator.emulator_synchronize(ctypes.c_void_p(stream))
        if self._plugin is None:
            self._network.enqueue(addresses[0], addresses[1:], batch, stream)
            return True
        heads = [int(head) for head in self._heads]
        self._network.enqueue(addresses[0], heads, batch, stream)
        tensors = self._plugin_tensors(batch)
        return self._double.plugins.enqueue(self._plugin, *tensors, heads + addresses[1:], int(self._workspace), stream)

    def _plugin_tensors(self, batch):
        plan = self._plan
        return _batched(plan["heads"] + plan["inputs"][1:], batch), _batched(plan["outputs"], batch)


class _Network:
    def __init__(self, double, plan):
        driver = importlib.import_module("pycuda.driver")
        self._cuda = getattr(driver, "emulator", None) or ctypes.CDLL("libcuda.so.1")
        session = plain_session(plan["graph"])
        self._images, *self._heads = images, *heads = [
            driver.pagelocked_zeros(_bytes(dtype, shape), np.uint8).view(dtype).reshape(shape)
            for dtype, shape in _batched(plan["inputs"][:1] + plan["heads"], plan["batch"])
        ]

        def compute(batch):
            for head, values in zip(heads, session.run(None, {"images": images[:batch]})):
                head[:batch] = double.distort(values)

        self._compute = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(compute)

    def enqueue(self, images, heads, batch, stream):
        stream = ctypes.c_void_p(stream)
        self._copy(self._images.ctypes.data, images, self._images[:batch].nbytes, stream)
        assert self._cuda.cuLaunchHostFunc(stream, self._compute, ctypes.c_void_p(batch)) == 0
        for host, address in zip(self._heads, heads):
            self._copy(address, host.ctypes.data, host[:batch].nbytes, stream)

    def _copy(self, to, source, size, stream):
        assert (
            self._cuda.cuMemcpyAsync(ctypes.c_void_p(to), ctypes.c_void_p(source), ctypes.c_size_t(size), stream) == 0
        )
