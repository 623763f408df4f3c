"""A `tensorrt` module of a chosen version."""

import functools
import importlib.machinery
import sys
import types
from types import SimpleNamespace

import numpy as np

from tests.doubles.plugins import LauncherPlugins
from tests.doubles.tensorrt_builder import Builder, Parser, tactic_sources
from tests.doubles.tensorrt_runtime import Runtime
from yolo_edge.plugins import build


def install(version):
    """For a whole process, which has no headers."""
    double = Double(version, LauncherPlugins())
    build.find_headers = lambda major=None: None
    sys.modules[double.module.__name__] = double.module
    return double


class Double:
    def __init__(self, version, plugins):
        """`version` is TensorRT's, or "rtx" for TensorRT-RTX, which is nearest to 11."""
        self.rtx, self.plugins = version == "rtx", plugins
        self.version = (11, 0) if self.rtx else tuple(map(int, version.split(".")))
        self.configs = []  # of each build
        self.build_error = None
        self.needs_cudnn = self.lacks_plugin_kernel = False
        self.widest_own_pool = 3  # that TensorRT 8.2 runs without cuDNN; the true limit is not known
        self.lacks_int8 = set()  # the names of convolutions that have no INT8 kernel with their activation
        self.compilations = 0  # of TensorRT-RTX's kernels for a shape
        self.synchronizes = False  # as DLA engines do, which makes them impossible to capture
        self.distort = self.distort_input = lambda tensor: tensor
        self.module = types.ModuleType("tensorrt_rtx" if self.rtx else "tensorrt")
        spec = importlib.machinery.ModuleSpec(self.module.__name__, None)
        vars(self.module).update(self._names(), __version__="1.7.1" if self.rtx else version, __spec__=spec)

    def _names(self):
        typed = self.version >= (11,)
        names = {
            "float32": np.float32,
            "float16": np.float16,
            "ILogger": type("ILogger", (), {"Severity": SimpleNamespace(ERROR=1, WARNING=2, INFO=3)}),
            "BuilderFlag": SimpleNamespace(TF32="TF32", **({} if typed else {"FP16": "FP16", "INT8": "INT8"})),
            "NetworkDefinitionCreationFlag": SimpleNamespace(**{"STRONGLY_TYPED" if typed else "EXPLICIT_BATCH": 0}),
            "Builder": functools.partial(Builder, self),
            "Runtime": functools.partial(Runtime, self),
            "OnnxParser": Parser,
            "PluginField": lambda name, data, kind: (name, data),
            "PluginFieldCollection": list,
            "PluginFieldType": SimpleNamespace(INT32="INT32"),
            "TacticSource": tactic_sources(self.version),
            "IProfiler": type("IProfiler", (), {}),
            "init_libnvinfer_plugins": lambda logger, namespace: True,
            "get_plugin_registry": self._registry,
        }
        if self.version >= (8, 5):
            names["MemoryPoolType"] = SimpleNamespace(WORKSPACE=0)
            names["TensorIOMode"] = SimpleNamespace(INPUT=True)
        if self.version >= (10,):
            names.update(IProgressMonitor=type("IProgressMonitor", (), {}), TensorRTPhase=SimpleNamespace(BUILD=0))
            names["ExecutionContextAllocationStrategy"] = SimpleNamespace(USER_MANAGED="USER_MANAGED")
        if self.rtx:
            names["BuilderFlag"].REQUIRE_USER_ALLOCATION = "REQUIRE_USER_ALLOCATION"
            names["ComputeCapability"] = SimpleNamespace(CURRENT=-1)
            names["DynamicShapesKernelSpecializationStrategy"] = SimpleNamespace(EAGER="EAGER")
        return names

    def _registry(self):
        def create(name, fields):
            return self.plugins.create(*fields[0])

        def find(name, version, namespace):
            creator = create if self.version < (10,) else lambda name, fields, phase: create(name, fields)
            return SimpleNamespace(create_plugin=creator) if self.plugins.registered(name, version) else None

        return SimpleNamespace(**{"get_plugin_creator" if self.version < (10,) else "get_creator": find})
