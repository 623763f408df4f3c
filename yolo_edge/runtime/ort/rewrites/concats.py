"""A 1x1 convolution of a concatenation becomes a sum of one for each part, so that the parts are never copied.

A part that is upsampled is convolved first, on a quarter of the pixels.
"""

from typing import Any, List

import numpy as np

from yolo_edge.model.onnx_file import attribute
from yolo_edge.runtime.ort.rewrites.editing import Editor, is_plain_conv

# Broadcasting could widen a result. The widths would then not add up to the kernel's, and the Concat stays.
_AS_WIDE_AS_FIRST_INPUT = ("Add", "Div", "LeakyRelu", "MaxPool", "Mul", "Relu", "Resize")


def dissolve_concats(editor: Editor) -> None:
    for concat in editor.nodes("Concat"):
        convs, widths = editor.readers(concat.output[0]), [_width(editor, part) for part in concat.input]
        if attribute(concat, "axis") != [1] or not all(widths) or not all(_gains(editor, conv) for conv in convs):
            continue
        for conv in convs:
            weights = editor.convolution_weights(conv)
            if weights and weights[0].shape[1] == sum(widths):
                editor.substitute(conv.output[0], _sum_of_parts(editor, list(concat.input), widths, *weights))


def _gains(editor: Editor, reader: Any) -> bool:
    """ONNX Runtime fuses LeakyRelu into a convolution but not into a sum, and that fusion is worth more."""
    return is_plain_conv(reader, 1) and all(node.op_type != "LeakyRelu" for node in editor.readers(reader.output[0]))


def _sum_of_parts(editor: Editor, parts: List[str], widths: List[int], kernel: np.ndarray, *bias: np.ndarray) -> str:
    kernels = np.split(kernel, np.cumsum(widths)[:-1], axis=1)
    total = _convolve(editor, parts[0], kernels[0], *bias)
    for part, own_kernel in zip(parts[1:], kernels[1:]):
        total = editor.add("Add", _convolve(editor, part, own_kernel), total)  # which the convolution then absorbs
    return total


def _convolve(editor: Editor, part: str, *weights: np.ndarray) -> str:
    resize = editor.maker(part, "Resize")
    if resize is None or not _enlarges(editor, resize):
        return editor.add("Conv", part, *weights)
    return editor.copy(resize, [editor.add("Conv", resize.input[0], *weights), *resize.input[1:]])


def _enlarges(editor: Editor, resize: Any) -> bool:
    """By scales. A Resize to given sizes has the number of channels among them."""
    scales = editor.array(resize.input[2])
    return scales is not None and scales[:2].tolist() == [1, 1] and bool(scales.prod() > 1)


def _width(editor: Editor, name: str) -> int:
    """A tensor's channels, or 0 if they are not plain to see."""
    node = editor.maker(name)
    while node is not None and node.op_type in _AS_WIDE_AS_FIRST_INPUT:
        node = editor.maker(node.input[0])
    weights = editor.convolution_weights(node) if node is not None and node.op_type == "Conv" else []
    return len(weights[0]) if weights else 0
