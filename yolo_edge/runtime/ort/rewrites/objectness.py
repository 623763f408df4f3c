"""A score cannot exceed its objectness, so only that is computed for every cell."""

from typing import List

import numpy as np

from yolo_edge.model.heads.anchor_based import AnchorLayout
from yolo_edge.model.spec import Model
from yolo_edge.runtime.host.heads import Predictor
from yolo_edge.runtime.ort.rewrites.editing import Editor, is_plain_conv


def keep_only_objectness(editor: Editor, model: Model) -> List[Predictor]:
    """The outputs become the objectness, [batch, cells], and each head's features, [batch, rows, columns, features].

    Unless every head ends in a plain 1x1 convolution, the graph stays as it is and there are no predictors.
    """
    if not isinstance(model.layout, AnchorLayout):
        return []
    convs = [editor.maker(head.tensor) for head in model.heads]
    if not all(is_plain_conv(conv, 1) and editor.convolution_weights(conv) for conv in convs):
        return []
    channels = model.layout.cell_channels
    gates = slice(model.layout.gate_channels.start, None, channels)
    predictors, planes, features = [], [], []
    for conv in convs:
        kernel, *biases = editor.convolution_weights(conv)
        bias = biases[0] if biases else np.zeros(len(kernel), np.float32)
        by_anchor = kernel.reshape(-1, channels, kernel.shape[1])
        predictors.append(Predictor(by_anchor.transpose(0, 2, 1).copy(), bias.reshape(-1, channels)))
        planes.append(editor.add("Flatten", editor.copy(conv, [conv.input[0], kernel[gates], bias[gates]])))
        features.append(editor.add("Transpose", conv.input[0], perm=[0, 2, 3, 1]))
    editor.set_outputs([editor.add("Concat", *planes, axis=1), *features])
    return predictors
