"""Checkpoints as people save them again."""

import collections
import os

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from tests.export.pickles import assert_exports_as, bind, block, call, run_unit, unit, yolo
from tests.support import data
from yolo_edge import YoloEdgeError
from yolo_edge.export.readers.choice import read_model
from yolo_edge.export.readers.pytorch.checkpoint import load_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:Couldn.t retrieve source code")


@pytest.mark.parametrize("name", ["dill", "fused", "masked", "autoshape", "backend", "protocol4", "idetect"])
def test_each_form_computes_what_the_plain_one_does(name):
    plain, other = (read_model(data(f"faults/inputs/{stem}.pt")) for stem in ("plain", name))
    images = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(other.module.eval()(images), plain.module.eval()(images))
    assert (other.heads, other.names) == (plain.heads, plain.names)


@pytest.mark.parametrize("new_container", [True, False])
@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_later_protocols(save, protocol, new_container):
    model = yolo()
    stem, detect = model.model
    bind(stem, "forward_fuse")
    stem.register_buffer("cache", torch.zeros(1), persistent=False)
    checkpoint = {"model": model, "fitness": np.array([0.5]), "seen": {1, frozenset([2])}, "log": "x" * 70_000}
    path = save(checkpoint, pickle_protocol=protocol, _use_new_zipfile_serialization=new_container)
    assert assert_exports_as(path, stem, detect.m[0]).names == ("cat", "dog")


@pytest.mark.parametrize("new_container", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_tensors_and_plain_values_are_what_pytorch_saved(save, protocol, new_container):
    whole, shared, tagged = torch.arange(24.0).view(2, 3, 4), [1.5], torch.ones(2)
    tagged.note = "a tensor with an attribute"
    kinds = torch.half, torch.bfloat16, torch.double, torch.long, torch.int, torch.short, torch.int8, torch.bool
    views = [
        whole,
        whole[1, :, 1::2],
        whole.permute(2, 0, 1),
        whole[0, 0, 0],
        torch.zeros(0, 3),
        torch._neg_view(whole),
    ]
    tensors = [*views, *(whole.to(kind) for kind in kinds), nn.Parameter(whole + 1), tagged]
    plain = [collections.OrderedDict(é=(1, None)), {2, 3}, whole.shape, "y" * 300, shared, shared]
    loaded = load_checkpoint(
        save([tensors, plain], pickle_protocol=protocol, _use_new_zipfile_serialization=new_container)
    )
    torch.testing.assert_close(loaded[0], tensors, rtol=0, atol=0, check_stride=True)
    assert isinstance(loaded[0][-2], nn.Parameter)
    assert loaded[1] == plain and loaded[1][-1] is loaded[1][-2]


def test_a_mask_applies_to_the_weights_as_they_were_last_trained(save):
    model = yolo(unit())
    stem, middle, detect = model.model
    prune.l1_unstructured(middle.conv, "weight", 0.5)
    middle.conv.weight_orig.data *= 2
    assert_exports_as(save({"model": model}), stem, lambda x: detect.m[0](run_unit(middle, x)))


def test_names_may_be_the_wrappers(save):
    model = yolo()
    del model.names
    wrapped = block("AutoShape", model=nn.DataParallel(model), names=["ant", "bee"])
    assert read_model(save(wrapped)).names == ["ant", "bee"]


def doubled(_module, _inputs, output):
    return 2 * output


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda layer: bind(layer, "forward_of_my_own"), "forward was replaced"),
        (lambda layer: layer.register_forward_hook(doubled), "hook .*doubled"),
    ],
)
def test_stored_code_that_may_change_the_result_is_refused(save, change, message):
    model = yolo()
    change(model.model[0])
    with pytest.raises(YoloEdgeError, match=message + ".*THEIRS.onnx"):
        read_model(save({"model": model}))


@pytest.mark.parametrize("new_container", [True, False])
def test_other_collections_beside_the_model_do_no_harm(save, new_container):
    extras = {"losses": collections.deque([1, 2]), "counts": collections.Counter("aab")}
    extras.update(thumbnail=bytearray(b"pixels"), status=os.stat("."))
    path = save({"model": yolo(), **extras}, _use_new_zipfile_serialization=new_container)
    assert read_model(path).names == ["cat", "dog"]


@pytest.mark.parametrize("new_container", [True, False])
def test_a_whole_file_is_not_called_damaged(save, new_container):
    path = save({"model": yolo(), "layer": call(nn.ReLU, True)}, _use_new_zipfile_serialization=new_container)
    with pytest.raises(YoloEdgeError, match="more than plain data") as refusal:
        read_model(path)
    assert "is damaged" not in str(refusal.value)
