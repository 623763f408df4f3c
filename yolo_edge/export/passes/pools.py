"""SPP's pools of 5, 9 and 13 become three chained pools of 5: 75 comparisons a value in place of 275."""

import itertools
from collections import defaultdict

import onnx_ir as ir

from yolo_edge.export.passes import editing as edit


def chain_pools(graph: ir.Graph) -> int:
    by_source: dict[ir.Value, dict[int, ir.Node]] = defaultdict(dict)
    for pool in edit.nodes(graph, "MaxPool"):
        if radius := _radius(pool):
            by_source[edit.operand(pool)][radius] = pool
    changes = 0
    for pools in by_source.values():
        radii = sorted(pools)
        previous = pools[radii[0]].outputs[0]
        for inner, outer in itertools.pairwise(radii):
            step = outer - inner
            options = {"kernel_shape": [2 * step + 1] * 2, "pads": [step] * 4, "strides": [1, 1]}
            previous = edit.add(graph, "MaxPool", [previous], **options)
            edit.substitute(pools[outer].outputs[0], previous)
            changes += 1
    return changes


def _radius(pool: ir.Node) -> int:
    """Of a square, centred pool that keeps its input's size; otherwise 0."""
    options = edit.attributes(pool)
    radius = options["kernel_shape"][0] // 2
    centred = options["kernel_shape"] == (2 * radius + 1,) * 2 and options.get("pads") == (radius,) * 4
    dense = max(*options.get("strides", [1]), *options.get("dilations", [1])) == 1
    return radius if centred and dense and len(pool.outputs) == 1 else 0
