"""Every TensorRT name that the code uses, against the source of each version's real bindings."""

import ast
import collections
import contextlib
import ctypes.util
import functools
import hashlib
import importlib.util
import json
import logging
import re
import threading
from pathlib import Path

import cv2
import numpy
import pytest
import tqdm

from tests.doubles.plugins import header_version
from tests.support import ROOT

EVERY_TENSORRT = """
    Builder BuilderFlag ERROR ILogger INFO INT32 IProfiler NetworkDefinitionCreationFlag OnnxParser PluginField
    PluginFieldCollection PluginFieldType Runtime Severity TF32 add_constant add_gather add_input
    add_optimization_profile build_serialized_network clear_flag create_builder_config create_execution_context
    create_network create_optimization_profile create_plugin create_timing_cache deserialize_cuda_engine dtype
    get_error get_input get_output get_plugin_registry get_timing_cache init_libnvinfer_plugins log mark_output name
    num_errors num_inputs num_outputs parse profiler report_layer_time serialize set_flag set_shape set_timing_cache
    shape unmark_output num_optimization_profiles
"""
BY_INDEX = """
    binding_is_input execute_async_v2 get_binding_dtype get_binding_name get_binding_shape get_profile_shape
    max_workspace_size num_bindings set_binding_shape
"""
BY_NAME = """
    INPUT MemoryPoolType TensorIOMode WORKSPACE execute_async_v3 get_tensor_dtype get_tensor_mode get_tensor_name
    get_tensor_profile_shape get_tensor_shape num_io_tensors set_input_shape set_memory_pool_limit set_tensor_address
"""
VERSION_8 = """
    CUBLAS CUBLAS_LT CUDNN TacticSource create_execution_context_without_device_memory device_memory device_memory_size
    get_tactic_sources set_optimization_profile_async set_tactic_sources get_layer num_layers set_dynamic_range
"""
OWN_MEMORY = "ExecutionContextAllocationStrategy USER_MANAGED device_memory_size_v2 set_device_memory"
WEAKLY_TYPED, V2 = "EXPLICIT_BATCH FP16 INT8", "add_plugin_v2 get_plugin_creator"
V3 = """
    BUILD IProgressMonitor TensorRTPhase add_plugin_v3 get_creator phase_finish phase_start progress_monitor
    step_complete
"""
RTX = """
    CURRENT ComputeCapability DynamicShapesKernelSpecializationStrategy EAGER REQUIRE_USER_ALLOCATION
    create_runtime_cache create_runtime_config deserialize dynamic_shapes_kernel_specialization_strategy
    num_compute_capabilities set_compute_capability set_execution_context_allocation_strategy set_runtime_cache
"""
TENSORRT = {
    "8.2": [EVERY_TENSORRT, BY_INDEX, WEAKLY_TYPED, V2, VERSION_8],
    "8.5": [EVERY_TENSORRT, BY_NAME, WEAKLY_TYPED, V2, VERSION_8],
    "10.3": [EVERY_TENSORRT, BY_NAME, WEAKLY_TYPED, V3, OWN_MEMORY],
    "11.1": [EVERY_TENSORRT, BY_NAME, "STRONGLY_TYPED", V3, OWN_MEMORY],
}
PYCUDA = "handle record synchronize time_since"  # the tests run on the real one
CALLERS = [
    "runtime/trt/api.py",
    "runtime/builder/plan.py",
    "runtime/builder/int8_ranges.py",
    "runtime/trt/runner.py",
    "jetson/benchmark/foreign_engine.py",
]


def joined(paths):
    return "".join(path.read_text(errors="replace") for path in paths)


def missing(names, text):
    return {name for name in " ".join(names).split() if not re.search(rf'["(, ]{name}["(,)]', text)}


def test_the_lists_hold_every_foreign_name_in_the_code():
    """A foreign attribute is one that neither this project nor the libraries below define."""
    libraries = [collections, collections.deque, ctypes, ctypes.util, functools, hashlib, hashlib.sha256(), importlib]
    libraries += [contextlib, cv2, numpy.ndarray, threading.Thread]
    libraries += [importlib.util, json, logging, logging.Logger, threading, threading.Event, numpy, tqdm.tqdm, re, Path]
    known = {name for library in [*libraries, str, int, list, dict, bytes] for name in dir(library)}
    known |= {
        "SerializeToString",
        "initializer",
        "input",
        "node",
        "op_type",
        "output",
        "raw_data",
        "_fields",
        "base",
        *("type", "tensor_type", "elem_type", "dim"),
    }  # of protobuf messages, named tuples and arrays
    for node in (node for path in ROOT.glob("yolo_edge/**/*.py") for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.FunctionDef):
            known.add(node.name)
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            known.add(node.target.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            known.add(node.attr)
    trees = [ast.parse((ROOT / "yolo_edge" / caller).read_text()) for caller in CALLERS]
    used = {node.attr for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    listed = " ".join([*(names for groups in TENSORRT.values() for names in groups), RTX, PYCUDA]).split()
    assert used - known - set(listed) == set()


def test_tensorrts_bindings_have_them(headers):
    sources = list(headers.parent.glob("python/src/**/*.cpp"))
    if not sources or header_version(headers) not in TENSORRT:
        pytest.skip("needs the repository's python/src beside the headers, of a listed version")
    assert missing(TENSORRT[header_version(headers)], joined(sources)) == set()


def test_tensorrt_rtx_has_them(rtx):
    import tensorrt_rtx

    def members(owner):
        inner = [value for value in vars(owner).values() if isinstance(value, type) and value is not owner]
        return set(dir(owner)).union(*map(members, inner))

    names = " ".join(
        [EVERY_TENSORRT, BY_NAME, RTX, OWN_MEMORY, "STRONGLY_TYPED IProgressMonitor progress_monitor"]
    ).split()
    assert set(names) - members(tensorrt_rtx) == set()
