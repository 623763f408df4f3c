"""Small models, made on the spot."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from yolo_edge.export.readers.darknet.cfg import read_cfg
from yolo_edge.export.readers.darknet.graph import build_network
from yolo_edge.export.readers.darknet.layers import Dialect, Shortcut
from yolo_edge.export.readers.darknet.weights import write_weights
from yolo_edge.model import description
from yolo_edge.model.onnx_file import without_decode

HEAD = "[convolutional]\nfilters=14\nsize=1\nactivation=linear\n[yolo]\nmask=0,1\nnum=2\nanchors=5,6,9,12\nclasses=2\n"


def conv(filters=8, size=3, stride=1, activation="leaky", extra=""):
    options = f"filters={filters}\nsize={size}\nstride={stride}\npad=1\nactivation={activation}\n{extra}"
    return f"[convolutional]\nbatch_normalize=1\n{options}\n"


def cfg(body="", net="", head=HEAD):
    return f"[net]\n{net}\nwidth=48\nheight=32\nchannels=3\n{conv()}{body}\n{head}"


def randomize(module):
    torch.manual_seed(0)
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_var.uniform_(0.3, 0.9), layer.running_mean.normal_(0, 0.1)
            layer.weight.data.uniform_(0.8, 1.3), layer.bias.data.normal_(0, 0.3)
        elif isinstance(layer, nn.Conv2d):
            layer.reset_parameters()
        elif isinstance(layer, Shortcut) and layer.w is not None:
            layer.w.data.normal_(0.5, 0.6)
    return module.eval()


def darknet_files(folder, text):
    """The path of random weights for a cfg, which is written beside them."""
    (folder / "model.cfg").write_text(text)
    write_weights(randomize(build_network(read_cfg(folder / "model.cfg"), Dialect()).module), folder / "model.weights")
    return folder / "model.weights"


def random_images(model, batch=1):
    return np.random.default_rng(0).random((batch, model.channels, model.height, model.width), np.float32)


def run_graph(graph, images):
    return onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"]).run(None, {"images": images})


def model_of(export):
    return description.load(export)[1].model


def heads_of(export, images):
    content, described = description.load(export)
    return run_graph(without_decode(content, described.model).SerializeToString(), images)


def skip_unless_fp16_rounds():
    """ONNX Runtime 1.23, the last for Python 3.10, truncates where it should round, so it is no right INT8 engine."""
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) <= (1, 23):
        pytest.skip("this ONNX Runtime's QuantizeLinear is wrong in FP16")
