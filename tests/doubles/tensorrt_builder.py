"""The building half of the TensorRT double. It offers only the names that its version has."""

import pickle
from types import SimpleNamespace

import numpy as np
import onnxruntime

from yolo_edge.model.onnx_file import _message_classes, attribute
from yolo_edge.runtime.trt.cuda import Gpu

_ORT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


def plain_session(graph):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def tactic_sources(version):
    external = {"CUBLAS": 0, "CUBLAS_LT": 1, "CUDNN": 2} if version < (11,) else {}
    return SimpleNamespace(**external, **({"EDGE_MASK_CONVOLUTIONS": 3} if version >= (8, 5) else {}))


def _natural_heads(network, config):
    """The type and layout that the last convolutions give, by NVIDIA's documentation of its formats."""
    if "INT8" in config.flags:
        return np.float32, "CHW32"
    if "FP16" in config.flags or network.heads[0].dtype is np.float16:
        return np.float16, "HWC8" if int(Gpu().architecture) >= 70 else "CHW2"
    return np.float32, "LINEAR"


class Tensor:
    def __init__(self, double, name, dtype, shape):
        vars(self).update(double=double, name=name, dtype=dtype, shape=tuple(shape))

    def __setattr__(self, name, value):
        assert name == "name" or (name == "dtype" and self.double.version < (11,)), f"{name} is read-only"
        vars(self)[name] = value

    def set_dynamic_range(self, low, high):
        assert self.double.version < (11,) and -low == high > 0
        self.double.ranges[self.name] = high


class Network:
    def __init__(self, double, flags):
        assert flags == 1, "bit 0 is EXPLICIT_BATCH up to 10, and STRONGLY_TYPED from 11"
        self.double, self.inputs, self.outputs, self.heads = double, [], [], []
        self.graph = self.plugin = self.gather = None
        self.get_input, self.get_output = self.inputs.__getitem__, self.outputs.__getitem__
        self.mark_output, self.unmark_output = self.outputs.append, self.outputs.remove
        if double.version >= (10,):
            self.add_plugin_v3 = lambda inputs, shape_inputs, plugin: self._add_plugin(inputs, plugin)
        else:
            self.add_plugin_v2 = self._add_plugin

    num_inputs = property(lambda self: len(self.inputs))
    num_outputs = property(lambda self: len(self.outputs))
    num_layers = property(lambda self: len(self._nodes))
    _nodes = property(lambda self: self.double.parsed.graph.node)

    def get_layer(self, index):
        tensors = [Tensor(self.double, name, np.float32, ()) for name in self._nodes[index].output]
        return SimpleNamespace(num_outputs=len(tensors), get_output=tensors.__getitem__)

    def add_input(self, name, dtype, shape):
        self.inputs.append(Tensor(self.double, name, dtype, shape))
        return self.inputs[-1]

    def add_constant(self, shape, weights):
        return SimpleNamespace(get_output=[weights].__getitem__)

    def add_gather(self, table, indices, axis):
        self.gather = table.tolist()
        return SimpleNamespace(get_output=[indices].__getitem__)

    def _add_plugin(self, inputs, plugin):
        assert inputs == self.heads + self.inputs[1:]
        self.plugin_inputs = inputs
        outputs = self.double.plugins.outputs(plugin, [(tensor.dtype, tensor.shape) for tensor in inputs])
        self.plugin, self.plugin_outputs = plugin, [Tensor(self.double, "unnamed", *output) for output in outputs]
        return SimpleNamespace(get_output=self.plugin_outputs.__getitem__)


class Parser:
    num_errors = 0

    def __init__(self, network, logger):
        self._network = network

    def parse(self, graph):
        network = self._network
        session = plain_session(graph)
        for values, tensors in ((session.get_inputs(), network.inputs), (session.get_outputs(), network.heads)):
            for value in values:
                shape = [size if isinstance(size, int) else -1 for size in value.shape]
                tensors.append(Tensor(network.double, value.name, _ORT_TYPES[value.type], shape))
        network.graph = graph
        network.double.parsed, network.double.ranges = _message_classes()["yolo_edge.Model"].FromString(graph), {}
        network.outputs.extend(network.heads)
        return True


class Config:
    def __init__(self, version, rtx):
        self.flags, self.profiles, self.workspace, self.timing_cache = {"TF32"}, [], None, None
        self.set_flag, self.clear_flag = self.flags.add, self.flags.discard
        self.add_optimization_profile = self.profiles.append
        self.tactic_sources = sum(1 << source for source in vars(tactic_sources(version)).values())
        self.get_tactic_sources = lambda: self.tactic_sources
        self.set_tactic_sources = lambda sources: setattr(self, "tactic_sources", sources)
        if rtx:
            self.num_compute_capabilities, self.set_compute_capability = 0, lambda capability, index: True
        if version >= (8, 5):
            self.set_memory_pool_limit = lambda pool, size: setattr(self, "workspace", size)
        if version < (10,):
            self.max_workspace_size = 0
        else:
            self.progress_monitor = None
        self._sealed = True

    def __setattr__(self, name, value):
        assert name in vars(self) or "_sealed" not in vars(self), f"this version has no {name}"
        vars(self)[name] = value

    def create_timing_cache(self, stored):
        valid = not stored.strip(b"+")
        return SimpleNamespace(stored=stored, serialize=lambda: stored + b"+") if valid else None

    def set_timing_cache(self, cache, ignore_mismatch):
        self.timing_cache = cache
        return not ignore_mismatch

    def get_timing_cache(self):
        return self.timing_cache


class Profile:
    def __init__(self):
        self.tuned, self.largest = {}, {}

    def set_shape(self, name, smallest, tuned, largest):
        assert smallest <= tuned <= largest
        self.tuned[name], self.largest[name] = tuned, largest


def _layer_without_kernel(double, config):
    """The name of the first one, by the cases that NVIDIA/TensorRT's and mmdeploy's issues show."""
    nodes, has_cudnn = double.parsed.graph.node, config.tactic_sources & 1 << 2
    rounded = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    for node in nodes:
        readers = [other for other in nodes if node.output[0] in other.input] if node.op_type == "Conv" else []
        fused = [other.name for other in readers if other.op_type in ("Sigmoid", "Softplus", "LeakyRelu", "Mul")]
        if not has_cudnn and double.needs_cudnn:
            return node.name
        if node.op_type == "MaxPool" and double.version < (8, 5) and not has_cudnn:  # mmdeploy's 346 and 1059
            if max(attribute(node, "kernel_shape")) > double.widest_own_pool:
                return node.name
        elif fused and (set(node.input[:2]) <= rounded or node.input[0] in double.ranges):
            is_depthwise = attribute(node, "group", [1]) != [1]
            if node.name in double.lacks_int8 or (is_depthwise and double.version[:2] == (8, 5)):  # 3640 and 3385
                return f"{node.input[1]} + {node.name} + PWN({', '.join(fused)})"
    return None


class Builder:
    def __init__(self, double, logger):
        self._double, self._logger = double, logger

    def create_network(self, flags):
        return Network(self._double, flags)

    def create_builder_config(self):
        return Config(self._double.version, self._double.rtx)

    def create_optimization_profile(self):
        return Profile()

    def build_serialized_network(self, network, config):
        double = self._double
        double.configs.append(config)
        monitor = getattr(config, "progress_monitor", None)
        if monitor is not None:
            monitor.phase_start("Building", None, 1)
            assert monitor.step_complete("Building", 0) is True
            monitor.phase_finish("Building")
        largest = config.profiles[0].largest if config.profiles else {}
        unbounded = [tensor.name for tensor in network.inputs if tensor.shape[0] < 0 and tensor.name not in largest]
        lacking = _layer_without_kernel(double, config)
        if lacking:
            self._logger.log(1, f"10: Internal Error (Could not find any implementation for node {lacking}.)")
            return None
        if double.build_error or unbounded:
            self._logger.log(1, double.build_error or f"no optimization profile for {unbounded}")
            return None
        has_plugin = network.plugin is not None
        if has_plugin and double.lacks_plugin_kernel:
            self._logger.log(1, "Could not find any implementation for node (Unnamed Layer* 99) [PluginV2DynamicExt].")
            return None
        assert set(network.outputs) == set(network.plugin_outputs if has_plugin else network.heads)
        head_type, layout = network.heads[0].dtype, "LINEAR"
        if has_plugin:
            head_type, natural = _natural_heads(network, config)
            offered = [(head_type if t in network.heads else t.dtype, t.shape) for t in network.plugin_inputs]
            layout = natural if double.plugins.outputs(network.plugin, offered, natural) else "LINEAR"
        plan = {
            "version": double.version,
            "graph": network.graph,
            "batch": largest["images"][0] if largest else 1,
            "inputs": [(tensor.name, tensor.dtype, tensor.shape) for tensor in network.inputs],
            "outputs": [(tensor.name, tensor.dtype, tensor.shape) for tensor in network.outputs],
            "heads": [(head_type, tensor.shape) for tensor in network.heads],
            "plugin": double.plugins.serialize(double.plugins.clone(network.plugin)) if has_plugin else None,
            "gather": network.gather,
            "layout": layout,
            "profiles": max(len(config.profiles), 1),
            "flags": config.flags,
            "tactic_sources": config.tactic_sources,
        }
        return pickle.dumps(plan)
