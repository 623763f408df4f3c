"""Each pass changes what it should, and nothing that the graph computes."""

import collections

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.export.models import randomize, run_graph
from tests.plugins.kernels import make_model
from tests.support import data
from yolo_edge.export import export_file, operators, passes
from yolo_edge.export.passes import editing
from yolo_edge.export.summary import measure
from yolo_edge.export.tracing import trace

IMAGES = torch.rand(2, 3, 16, 24, generator=torch.Generator().manual_seed(0)) - 0.5


class Graph(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return [self.function(x, *self.layers)]


def optimized(function, *layers, edit=None):
    """The optimized graph's count of each operator, after checking its output against the module's."""
    module = randomize(Graph(function, *layers))
    traced = trace(module, make_model(batch=2), IMAGES)
    if edit:
        edit(traced.graph)
    work = measure(traced).multiply_accumulates
    passes.optimize(traced)
    proto = ir.to_proto(traced)
    onnx.checker.check_model(proto, full_check=True)
    assert measure(traced).multiply_accumulates == work and proto.graph.output[0].name == "head0"
    np.testing.assert_allclose(
        run_graph(proto.SerializeToString(), IMAGES.numpy())[0], module(IMAGES)[0].detach(), atol=1e-5
    )
    return collections.Counter(node.op_type for node in traced.graph), traced.graph


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("groups", [1, 3])
def test_batch_norm_folds_with_its_own_epsilon(bias, groups):
    layers = nn.Conv2d(3, 6, 3, groups=groups, bias=bias), nn.BatchNorm2d(6, eps=0.1)
    assert optimized(lambda x, conv, norm: norm(conv(x)), *layers)[0] == {"Conv": 1}


def test_batch_norm_stays_where_the_convolution_has_another_reader():
    counts, _ = optimized(lambda x, conv, norm: norm(y := conv(x)) + y, nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4))
    assert counts == {"Conv": 1, "BatchNormalization": 1, "Add": 1}


def test_batch_norm_after_a_concat_folds_into_the_branches_that_allow_it():
    def block(x, a, b, norm):
        return functional.mish(norm(torch.cat([a(x), x, b(x)], 1)))

    counts, graph = optimized(block, nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(3, 5, 1), nn.BatchNorm2d(12))
    assert counts == {"Conv": 2, "BatchNormalization": 1, "Softplus": 3, "Tanh": 3, "Mul": 3, "Concat": 1}
    assert graph.outputs[0].producer().op_type == "Concat"


def test_sibling_convolutions_stay_apart_since_their_split_would_be_a_copy():
    def block(x, a, b, c):
        return torch.cat([c(functional.silu(a(x))), functional.silu(b(x))], 1)

    counts, _ = optimized(block, nn.Conv2d(3, 4, 1), nn.Conv2d(3, 6, 1), nn.Conv2d(4, 4, 1))
    assert (counts["Conv"], counts["Split"]) == (3, 0)


@pytest.mark.parametrize(
    "activation",
    [
        *(functional.silu, functional.mish, functional.leaky_relu, functional.relu6, functional.gelu),
        lambda x: x.clamp(min=0.1),
        lambda x: functional.prelu(x, torch.linspace(0.1, 0.8, 8)),
        lambda x: x,
    ],
)
@pytest.mark.parametrize(
    "halves",
    [
        lambda x: x.split([3, 5], 1),
        lambda x: x.split([3, 5], -3),
        lambda x: (x[:, :3], x[:, 3:]),
        lambda x: (x[:, -3:], x[:, :-3]),
    ],
)
def test_a_convolution_that_is_split_becomes_one_for_each_part(activation, halves):
    def block(x, wide, norm, narrow):
        first, second = halves(activation(norm(wide(x))))
        return torch.cat([first, second, second + narrow(second)], 1)

    counts, _ = optimized(block, nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.Conv2d(5, 5, 1))
    assert (counts["Conv"], counts["Split"], counts["Slice"]) == (3, 0, 0)


@pytest.mark.parametrize(
    "groups, parts",
    [
        (3, lambda x: x.split([2, 4], 1)[::-1]),
        (1, lambda x: (x, x[:, 3:])),
        (1, lambda x: (x[:, :4], x[:, 2:])),
        (1, lambda x: (x[:, 0::2], x[:, 1::2])),
        (1, lambda x: x.split([8, 8], 2)),
    ],
)
def test_other_parts_of_a_convolution_stay(groups, parts):
    counts, _ = optimized(lambda x, conv: torch.cat(parts(conv(x).relu()), 1), nn.Conv2d(3, 6, 1, groups=groups))
    assert counts["Conv"] == 1


@pytest.mark.parametrize("name", ["pytorch/yolov8n.pt", "pytorch/yolo26n.pt", "onnx/yolo11n-upstream.onnx"])
def test_no_part_of_a_split_is_copied_into_a_concat(tmp_path, name):
    graph = ir.load(export_file(data(f"models/{name}"), tmp_path / "model.onnx")).graph
    concats = [node for node in editing.nodes(graph, "Concat") if not node.name.startswith("decode/")]
    makers = {part.producer().op_type for node in concats for part in node.inputs}
    assert len(concats) > 10 and not makers & {"Split", "Slice"}


@pytest.mark.parametrize("sizes, chained", [((5, 9, 13), [5, 5, 5]), ((13, 3, 7), [3, 5, 7])])
def test_pools_are_chained(sizes, chained):
    _, graph = optimized(lambda x: torch.cat([functional.max_pool2d(x, k, 1, k // 2) for k in sizes], 1))
    pools = editing.nodes(graph, "MaxPool")
    assert [editing.attributes(pool)["kernel_shape"][0] for pool in pools] == chained
    assert [pool.inputs[0].producer() for pool in pools] == [None, *pools[:2]]


def test_strided_pools_are_not_chained():
    _, graph = optimized(lambda x: torch.cat([functional.max_pool2d(x, k, 2, k // 2) for k in (5, 9)], 1))
    assert [pool.inputs[0].producer() for pool in editing.nodes(graph, "MaxPool")] == [None, None]


@pytest.mark.parametrize("stack", [operators.interleave, lambda x: operators.space_to_depth(x, 2)])
@pytest.mark.parametrize("size, stride", [(3, 1), (1, 1), (3, 2)])
def test_focus_becomes_one_convolution(stack, size, stride):
    assert optimized(lambda x, conv: conv(stack(x)), nn.Conv2d(12, 4, size, stride, size // 2))[0] == {"Conv": 1}


def test_slices_that_are_not_the_four_phases_stay():
    def block(x, conv):
        return conv(torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., :8, :12]], 1))

    assert optimized(block, nn.Conv2d(12, 4, 1))[0]["Concat"] == 1


def test_routes_that_move_nothing_are_dropped():
    def add_routes(graph):
        conv = editing.nodes(graph, "Conv")[0]
        routed = editing.add(graph, "Concat", [editing.add(graph, "Identity", [graph.inputs[0]])], axis=1)
        conv.replace_input_with(0, routed)
        graph.sort()

    assert optimized(lambda x, conv: conv(x[:, 0:3]), nn.Conv2d(3, 4, 1), edit=add_routes)[0] == {"Conv": 1}
