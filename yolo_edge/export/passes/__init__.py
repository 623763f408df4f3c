"""Exact rewrites that leave TensorRT less to do. Each takes a graph and returns how many places it changed."""

import onnx_ir as ir
from onnx_ir.passes import common

from yolo_edge.export.passes.batch_norm import fold_batch_norms, split_batch_norms
from yolo_edge.export.passes.focus import merge_focus
from yolo_edge.export.passes.pools import chain_pools
from yolo_edge.export.passes.routes import drop_idle_routes
from yolo_edge.export.passes.splits import dissolve_splits

PASSES = (drop_idle_routes, split_batch_norms, fold_batch_norms, merge_focus, dissolve_splits, chain_pools)


def tidy(model: ir.Model) -> None:
    common.RemoveUnusedNodesPass()(model)
    common.TopologicalSortPass()(model)
    common.NameFixPass()(model)


def optimize(model: ir.Model) -> dict[str, int]:
    changes = {}
    tidy(model)
    for rewrite in PASSES:
        changes[rewrite.__name__] = rewrite(model.graph)
        tidy(model)
    return changes
