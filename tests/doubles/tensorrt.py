"""A `tensorrt` module of a chosen version."""

import functools
import importlib.machinery
import types
from types import SimpleNamespace

import numpy as np

from tests.doubles.tensorrt_builder import Builder, Parser
from tests.doubles.tensorrt_runtime import Runtime


class Double:
    def __init__(self, version, plugins):
        self.version, self.plugins = tuple(map(int, version.split("."))), plugins
        self.configs = []  # of each build
        self.build_error = None
        self.synchronizes = False  # as DLA engines do, which makes them impossible to capture
        self.distort = lambda head: head
        self.module = types.ModuleType("tensorrt")
        vars(self.module).update(self._names(), __version__=version, __spec__=importlib.machinery.ModuleSpec("", None))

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
            "IProfiler": type("IProfiler", (), {}),
            "init_libnvinfer_plugins": lambda logger, namespace: True,
            "get_plugin_registry": self._registry,
        }
        if self.version >= (8, 5):
            names["MemoryPoolType"] = SimpleNamespace(WORKSPACE=0)
            names["TensorIOMode"] = SimpleNamespace(INPUT=True)
        if self.version >= (10,):
            names.update(IProgressMonitor=type("IProgressMonitor", (), {}), TensorRTPhase=SimpleNamespace(BUILD=0))
        return names

    def _registry(self):
        def create(name, fields):
            return self.plugins.create(*fields[0])

        def find(name, version, namespace):
            creator = create if self.version < (10,) else lambda name, fields, phase: create(name, fields)
            return SimpleNamespace(create_plugin=creator) if self.plugins.registered(name, version) else None

        return SimpleNamespace(**{"get_plugin_creator" if self.version < (10,) else "get_creator": find})
