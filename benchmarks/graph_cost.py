"""The work in a model's graph, before and after the passes: graph_cost.py MODEL..."""

import sys
from pathlib import Path

import onnx_ir as ir
import torch

from yolo_edge.export import passes
from yolo_edge.export import verify as original
from yolo_edge.export.options import Options, describe_whole
from yolo_edge.export.passes import editing
from yolo_edge.export.readers.choice import read_model
from yolo_edge.export.summary import measure
from yolo_edge.export.tracing import trace


def copied_parts(graph: ir.Graph) -> int:
    parts = (part for split in editing.nodes(graph, "Split") for part in split.outputs)
    return sum(reader.op_type == "Concat" for part in parts for reader in part.consumers())


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        network = read_model(path)
        model = describe_whole(network, Options())
        graph = trace(network.module.eval(), model, torch.from_numpy(original.check_input(model)))
        for label in ("before", "after"):
            cost, convs = measure(graph), sum(node.op_type == "Conv" for node in graph.graph)
            print(f"{path.stem} at {model.width}, {label}: {cost.multiply_accumulates / 1e9:.2f} GMAC,", end=" ")
            print(f"{2 * cost.activation_values / 1e6:.0f} MB written in FP16, {convs} convolutions,", end=" ")
            print(f"{cost.nodes} nodes, {copied_parts(graph.graph)} parts of a Split copied into a Concat")
            passes.optimize(graph)
