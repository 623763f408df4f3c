"""Modules with no behaviour, which pickle under the class names that the training repositories use."""

import sys
import types

import numpy as np
import torch
from torch import nn

from tests.export.models import heads_of, model_of, random_images, randomize
from yolo_edge.export import export_file


def foreign(path, **members):
    """A module with no behaviour that pickles under another project's class name."""
    home, _, name = path.rpartition(".")
    for package in (home.partition(".")[0], home):
        sys.modules.setdefault(package, types.ModuleType(package))
    block = vars(sys.modules[home]).setdefault(name, type(name, (nn.Module,), {"__module__": home}))()
    for key, value in members.items():
        setattr(block, key, value)
    return block


def block(name, **members):
    return foreign(f"models.common.{name}", **members)


def unit(inputs=8, outputs=8, size=1, stride=1, groups=1):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return block("Conv", conv=layer, bn=nn.BatchNorm2d(outputs, eps=1e-3), act=nn.SiLU())


def run_unit(unit, x):
    return unit.act(unit.bn(unit.conv(x)))


def yolo(*middle, head="Detect", **head_members):
    layers = [unit(3, 8, 3, 8), *middle]
    detect = foreign(
        f"models.yolo.{head}", m=nn.ModuleList([nn.Conv2d(8, 7, 1)]), nc=2, stride=torch.tensor([8.0]), **head_members
    )
    detect.register_buffer("anchors", torch.tensor([[[1.0, 2.0]]]))
    for layer in layers:
        layer.f = getattr(layer, "f", -1)
    detect.f = [len(middle)]
    return randomize(foreign("models.yolo.Model", model=nn.Sequential(*layers, detect), names={1: "dog", 0: "cat"}))


def assert_exports_as(path, stem, expected, **options):
    """`expected` computes the only head from the stem's output. Returns the exported model."""
    export = export_file(path, path.with_suffix(".onnx"), size=(64, 32), batch=2, **options)
    images = random_images(model_of(export), 2)
    with torch.no_grad():
        wanted = expected(run_unit(stem, torch.from_numpy(images)))
    np.testing.assert_allclose(heads_of(export, images)[0], wanted, atol=1e-5)
    return model_of(export)


def call(function, *arguments):
    """An object that pickles as this call."""
    return type("Call", (), {"__reduce__": lambda _: (function, arguments)})()


def bind(module, method):
    """As pickle saves `module.forward = module.method`."""
    module.forward = call(getattr, module, method)


def assert_block_computes(save, make, run):
    model = yolo(make())
    stem, middle, detect = model.model
    assert_exports_as(save({"model": model}), stem, lambda x: detect.m[0](run(middle, x)))
