"""ONNX Runtime for a Python whose NumPy is too old for it: each session runs in the Python named by ORT_PYTHON.

Put this folder on PYTHONPATH. Run as a script, this file is the other end.
"""

import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np

__version__ = "remote"


def _send(pipe, message):
    pickle.dump(message, pipe, 3)
    pipe.flush()


def _pack(array):
    return array.tobytes(), array.dtype.str, array.shape


def _unpack(content, dtype, shape):
    return np.frombuffer(content, dtype).reshape(shape)


def get_available_providers():
    return ["CPUExecutionProvider"]


class SessionOptions(dict):
    add_session_config_entry = dict.__setitem__


class InferenceSession:
    def __init__(self, graph, options, providers):
        program = [os.environ["ORT_PYTHON"], "-I", __file__]
        self._server = subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        inputs, outputs = ([SimpleNamespace(**value) for value in side] for side in self._ask((graph, dict(options))))
        self.get_inputs, self.get_outputs, self.get_providers = inputs.copy, outputs.copy, providers.copy

    def run(self, names, feeds):
        return [_unpack(*output) for output in self._ask({name: _pack(array) for name, array in feeds.items()})]

    def __del__(self):
        self._server.stdin.close()
        self._server.wait()

    def _ask(self, message):
        _send(self._server.stdin, message)
        return pickle.load(self._server.stdout)


if __name__ == "__main__":
    import onnxruntime

    graph, entries = pickle.load(sys.stdin.buffer)
    options = onnxruntime.SessionOptions()
    for entry in entries.items():
        options.add_session_config_entry(*entry)
    session = onnxruntime.InferenceSession(graph, options, providers=get_available_providers())
    sides = session.get_inputs(), session.get_outputs()
    _send(sys.stdout.buffer, [[{"name": v.name, "shape": v.shape, "type": v.type} for v in side] for side in sides])
    while sys.stdin.buffer.peek(1):
        feeds = {name: _unpack(*array) for name, array in pickle.load(sys.stdin.buffer).items()}
        _send(sys.stdout.buffer, [_pack(output) for output in session.run(None, feeds)])
