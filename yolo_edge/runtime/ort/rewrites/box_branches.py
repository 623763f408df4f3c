"""An anchor-free head's box branch is a quarter of a small model's work, yet matters only at the cells that pass.

So the branches leave the graph for a second one, in which a map is a list of chosen positions. There a 3x3 convolution
gathers the nine neighbours of each position and multiplies them by a matrix.
"""

from typing import Any, List, NamedTuple, Optional, Sequence

from yolo_edge.model.heads.anchor_free import AnchorFreeLayout
from yolo_edge.model.heads.layout import Layout
from yolo_edge.model.onnx_file import FLOAT, INT64, attribute, with_empty_graph
from yolo_edge.runtime.ort.rewrites.editing import Editor, is_plain_conv


class BoxBranches(NamedTuple):
    graph: bytes  # its inputs are named by the functions below, and it gives each level's rows of box logits
    depths: Sequence[int]  # the 3x3 convolutions of each level


class _Step(NamedTuple):
    conv: Any
    activation: List[Any]


def features_input(level: int) -> str:
    """[positions, channels]"""
    return f"features/{level}"


def neighbours_input(level: int, depth: int) -> str:
    """[positions, 9]: rows of what the convolution reads."""
    return f"neighbours/{level}/{depth}"


def inside_input(level: int, depth: int) -> str:
    """[positions, 9, 1]: 0 for a neighbour in the padding, and otherwise 1."""
    return f"inside/{level}/{depth}"


def part_box_branches(editor: Editor, network: Any, layout: Layout) -> Optional[BoxBranches]:
    """The outputs become each head's class logits, and then each head's features, [batch, rows, columns, channels].

    Unless every head joins a plain box branch and its classes, the graph stays as it is.
    """
    if not isinstance(layout, AnchorFreeLayout):
        return None
    joints = [editor.maker(head.tensor, "Concat") for head in layout.heads]
    branches = [_box_branch(editor, joint, layout.first_class) for joint in joints]
    if not all(branches):
        return None
    second = with_empty_graph(network)
    sparse = Editor(second.graph)
    depths = [_copy_for_positions(editor, branch, sparse, level) for level, branch in enumerate(branches)]
    features = [editor.add("Transpose", branch[0].conv.input[0], perm=[0, 2, 3, 1]) for branch in branches]
    editor.set_outputs([*(joint.input[1] for joint in joints), *features])
    return BoxBranches(second.SerializeToString(), depths)


def _box_branch(editor: Editor, joint: Any, box_channels: int) -> List[_Step]:
    """The chain of convolutions and activations, in order, that ends in the box logits. Or none."""
    if joint is None or len(joint.input) != 2 or attribute(joint, "axis") != [1]:
        return []
    conv = editor.maker(joint.input[0], "Conv")
    if not _is_simple(editor, conv) or len(editor.convolution_weights(conv)[0]) != box_channels:
        return []
    branch = [_Step(conv, [])]
    while len(editor.readers(branch[0].conv.input[0])) == 1:  # the class branch, too, reads the level's features
        conv, activation = editor.activated_convolution(branch[0].conv.input[0])
        if not _is_simple(editor, conv):
            break
        branch.insert(0, _Step(conv, activation))
    return branch if is_plain_conv(branch[0].conv, 3) else []


def _is_simple(editor: Editor, conv: Any) -> bool:
    if conv is None or not editor.convolution_weights(conv):
        return False
    return is_plain_conv(conv, 1) or is_plain_conv(conv, 3)


def _copy_for_positions(editor: Editor, branch: List[_Step], sparse: Editor, level: int) -> int:
    """Returns the number of 3x3 convolutions."""
    rows, depth = sparse.add_input(features_input(level), FLOAT), 0
    for conv, activation in branch:
        kernel, *bias = editor.convolution_weights(conv)
        if is_plain_conv(conv, 3):
            patches = sparse.add("Gather", rows, sparse.add_input(neighbours_input(level, depth), INT64))
            patches = sparse.add("Mul", patches, sparse.add_input(inside_input(level, depth), FLOAT))
            rows, depth = sparse.add("Flatten", patches), depth + 1
        matrix = kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel))
        rows = sparse.copy_activation(activation, sparse.add("Gemm", rows, matrix, *bias))
    sparse.graph.output.add(name=rows)
    return depth
