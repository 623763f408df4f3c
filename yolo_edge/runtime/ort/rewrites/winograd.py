"""Wide 3x3 convolutions by Winograd's F(2, 3) down the rows: four products give two rows, where six are usual."""

import platform

import numpy as np

from yolo_edge.runtime.ort.rewrites.editing import Editor, is_plain_conv

# For each of the four products: how to mix four rows of the input, and the three rows of the kernel.
_INPUT_MIXES = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, -1, 0, 1]], np.float32)
_KERNEL_MIXES = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)

_MIN_CHANNELS, _MIN_PIXELS = 128, 512  # below either, the mixing costs more than it saves
_MAX_WEIGHTS = 1 << 28  # kernels grow by a third, and a graph ends at 2 GiB


def pair_rows(editor: Editor) -> None:
    if platform.machine() != "x86_64":  # the mixing is cheap only in the blocked layout that ONNX Runtime uses there
        return
    if sum(np.prod([*tensor.dims]) for tensor in editor.graph.initializer) > _MAX_WEIGHTS:
        return
    for conv in editor.nodes("Conv"):
        *_, height, width = editor.shapes.get(conv.input[0]) or (0, 0)
        if not is_plain_conv(conv, 3) or height % 2 or height * width < _MIN_PIXELS:
            continue
        weights = editor.convolution_weights(conv)
        if weights and min(weights[0].shape[:2]) >= _MIN_CHANNELS:
            editor.substitute(conv.output[0], _convolve(editor, conv.input[0], width, *weights))


def _convolve(editor: Editor, source: str, width: int, kernel: np.ndarray, *bias: np.ndarray) -> str:
    channels = kernel.shape[1]

    def product(index: int, *offset: np.ndarray) -> str:
        mix = np.tile(_INPUT_MIXES[index, :, None], (channels, 1, 1, 1))
        rows = editor.add("Conv", source, mix, group=channels, strides=[2, 1], pads=[1, 0, 1, 0])
        return editor.add("Conv", rows, np.matmul(_KERNEL_MIXES[index, None], kernel), *offset, pads=[0, 1, 0, 1])

    first, second, third, fourth = product(0), product(1, *bias), product(2), product(3)  # both rows add `second`
    even = editor.add("Add", first, editor.add("Add", second, third))
    odd = editor.add("Sub", editor.add("Add", fourth, second), third)
    return editor.add("Reshape", editor.add("Concat", even, odd, axis=3), [0, 0, -1, width])
