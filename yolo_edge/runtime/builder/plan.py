"""One run of TensorRT's builder: an export in, a serialized plan out."""

import logging
import threading
from pathlib import Path
from typing import Any, List, NamedTuple, Optional

import numpy as np

from yolo_edge.base.errors import NoTacticError, YoloEdgeError
from yolo_edge.base.files import replacing
from yolo_edge.base.progress import Bar, on_terminal_only
from yolo_edge.model.onnx_file import FLOAT, with_empty_graph, without_decode
from yolo_edge.model.settings import Settings
from yolo_edge.model.spec import Model
from yolo_edge.plugins.abi import OUTPUT_NAMES, SETTINGS_INPUT, kernel_config, settings_width
from yolo_edge.runtime.builder import int8_ranges
from yolo_edge.runtime.builder.missing_kernels import Remedies, leave_in_float
from yolo_edge.runtime.trt.api import TensorRt
from yolo_edge.runtime.trt.cuda import Gpu
from yolo_edge.runtime.trt.cuda_graph import batch_sizes

log = logging.getLogger(__name__)

_MIN_WORKSPACE_BYTES, _MAX_WORKSPACE_BYTES = 256 << 20, 8 << 30
_POOLED_SHAPE = 1, 128, 20, 20  # as in a small model's SPP block


class Recipe(NamedTuple):
    precision: str
    plugin: bool
    fixed_settings: Optional[Settings] = None  # for other hosts, which have no settings input to fill
    workspace_mb: Optional[int] = None
    float_input: bool = False  # for other hosts, whose clients send FP32 at any precision
    remedies: Remedies = Remedies()


def compile_plan(tensorrt: TensorRt, gpu: Optional[Gpu], export: bytes, model: Model, recipe: Recipe) -> bytes:
    message = without_decode(export, model)
    ranges = {}
    if recipe.precision == "int8":
        leave_in_float(message.graph, recipe.remedies.float_layers)
        ranges = int8_ranges.for_gpu(message, gpu, tensorrt, recipe.remedies.float_layers)
    graph = message.SerializeToString()
    del message
    if recipe.precision != "fp32" and tensorrt.strongly_typed:
        from yolo_edge.runtime.builder.half_precision import to_half

        graph = to_half(graph, half_input=not recipe.float_input)
    builder = tensorrt.start("Builder")
    network, parser = tensorrt.parse(builder, graph)
    del graph  # a Nano needs the memory
    int8_ranges.apply(ranges, network)
    borrowed = [parser]  # what TensorRT points to without owning it
    heads = [network.get_output(index) for index in range(network.num_outputs)]
    # INT8 keeps its FP32 input here: TensorRT 8.2 quantizes no other type.
    if recipe.precision == "fp16" and not tensorrt.strongly_typed and not recipe.float_input:
        network.get_input(0).dtype = tensorrt.api.float16
    if recipe.plugin:
        borrowed += _attach_plugin(tensorrt, network, heads, model, recipe.fixed_settings)
    elif recipe.precision != "fp32" and not tensorrt.strongly_typed:
        for head in heads:
            head.dtype = tensorrt.api.float16  # the kernels read FP16, so a conversion would be wasted

    config = tensorrt.configure(builder, recipe.precision, _workspace_bytes(gpu, recipe.workspace_mb))
    if not recipe.remedies.external_tactics:
        tensorrt.avoid_external_tactics(config)
    if model.batch > 1:
        # TensorRT 8 wants a profile for each execution context, and the runtime has a context for each batch size.
        shared = not tensorrt.is_version_8 or recipe.fixed_settings is not None
        for size in [model.batch] if shared else batch_sizes(model.batch):
            config.add_optimization_profile(_batch_profile(builder, network, size, model.batch))
    return _build_with_timings(tensorrt, gpu, builder, network, config)


def pools_need_cudnn(tensorrt: TensorRt, gpu: Gpu, export: bytes, model: Model, recipe: Recipe) -> bool:
    """TensorRT 8.2 lacks kernels for some max pools. Building those alone tells in seconds, and not in minutes."""
    pools = _pools_alone(without_decode(export, model))
    if pools is None:
        return False
    builder = tensorrt.start("Builder")
    precision = "fp32" if recipe.precision == "fp32" else "fp16"
    config = tensorrt.configure(builder, precision, _workspace_bytes(gpu, recipe.workspace_mb))
    tensorrt.avoid_external_tactics(config)
    try:
        network, _parser = tensorrt.parse(builder, pools)
        _build_with_timings(tensorrt, gpu, builder, network, config)
    except NoTacticError:
        return True
    except YoloEdgeError as error:  # which the real build reports, if it has the same trouble
        log.debug("the pools alone cannot be built: %s", error)
    return False


def _pools_alone(message: Any) -> Optional[bytes]:
    """A graph of the model's max pools, which all read one input. None if it has no pool."""
    alone = with_empty_graph(message)
    source = alone.graph.input.add(name="pooled").type.tensor_type
    source.elem_type = FLOAT
    for side in _POOLED_SHAPE:
        source.shape.dim.add(dim_value=side)
    alone.graph.node.extend([node for node in message.graph.node if node.op_type == "MaxPool"])
    for pool in alone.graph.node:
        pool.input[0] = "pooled"
        alone.graph.output.add(name=pool.output[0]).type.tensor_type.elem_type = FLOAT
    return alone.SerializeToString() if alone.graph.node else None


def _build_with_timings(tensorrt: TensorRt, gpu: Optional[Gpu], builder: Any, network: Any, config: Any) -> bytes:
    """The timing cache is saved after a failure too, so that the next try times only what is new."""
    if gpu is None or tensorrt.is_rtx:  # which times nothing
        return _build(tensorrt, builder, network, config)
    cache_path = tensorrt.cache_file("timing", gpu.name)
    for stored in (cache_path.read_bytes() if cache_path.exists() else b"", b""):  # a damaged cache starts afresh
        timing_cache = config.create_timing_cache(stored)
        if timing_cache is not None and config.set_timing_cache(timing_cache, False):
            break
    try:
        plan = _build(tensorrt, builder, network, config)
    except YoloEdgeError:  # and not on a signal, which leaves the builder running
        _save_timings(config, cache_path)
        raise
    _save_timings(config, cache_path)
    return plan


def _save_timings(config: Any, path: Path) -> None:
    with replacing(path) as draft:
        draft.write_bytes(bytes(config.get_timing_cache().serialize()))


def _workspace_bytes(gpu: Optional[Gpu], chosen_mb: Optional[int]) -> Optional[int]:
    """By default half of what is free, since a Jetson's builder draws on the same memory."""
    if gpu is None:
        return None
    if chosen_mb is not None:
        return chosen_mb << 20
    with gpu:
        return min(max(gpu.free_bytes() // 2, _MIN_WORKSPACE_BYTES), _MAX_WORKSPACE_BYTES)


def _attach_plugin(
    tensorrt: TensorRt, network: Any, heads: List[Any], model: Model, fixed_settings: Optional[Settings]
) -> List[Any]:
    for head in heads:
        network.unmark_output(head)
    inputs = list(heads)
    if fixed_settings is None:
        shape = (-1 if model.batch > 1 else 1, settings_width(model))
        inputs.append(network.add_input(SETTINGS_INPUT, tensorrt.api.float32, shape))
    config = kernel_config(model, fixed_settings or model.nms.settings(), overridable=fixed_settings is None)
    layer, plugin = tensorrt.add_plugin(network, inputs, config)
    outputs = {name: layer.get_output(index) for index, name in enumerate(OUTPUT_NAMES)}
    class_ids = np.array(model.class_ids, np.int32)
    if fixed_settings is not None and len(class_ids) < len(model.names):  # Detector maps these itself
        table = network.add_constant(class_ids.shape, class_ids).get_output(0)
        outputs["detection_classes"] = network.add_gather(table, outputs["detection_classes"], 0).get_output(0)
    for name, tensor in outputs.items():
        tensor.name = name
        network.mark_output(tensor)
    return [plugin, class_ids]


def _batch_profile(builder: Any, network: Any, tuned_for: int, largest: int) -> Any:
    profile = builder.create_optimization_profile()
    for index in range(network.num_inputs):
        tensor = network.get_input(index)
        rest = tuple(tensor.shape)[1:]
        profile.set_shape(tensor.name, (1, *rest), (tuned_for, *rest), (largest, *rest))
    return profile


def _build(tensorrt: TensorRt, builder: Any, network: Any, config: Any) -> bytes:
    """On another thread, so that this one can show the minutes pass and answer signals."""
    plans: List[Any] = []
    building = threading.Thread(
        target=lambda: plans.append(builder.build_serialized_network(network, config)), daemon=True
    )
    with Bar(desc="building", bar_format="{desc} {elapsed}{postfix}", leave=False, disable=on_terminal_only()) as bar:
        monitor = tensorrt.report_progress(config, lambda step: bar.set_postfix_str(step, refresh=False))
        building.start()
        while building.is_alive():
            building.join(0.2)
            bar.update(0)
        del monitor
    if not plans or plans[0] is None:
        raise tensorrt.failure("build the engine")
    return bytes(plans[0])
