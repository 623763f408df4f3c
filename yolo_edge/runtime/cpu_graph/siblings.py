"""Merged sibling convolutions are parted again. Their Split would cost two changes of memory layout."""

from typing import Dict

import numpy as np

from yolo_edge.runtime.cpu_graph.editing import Editor, Operand
from yolo_edge.runtime.onnx_file import SIBLINGS_PREFIX


def separate_siblings(editor: Editor) -> None:
    for split in editor.nodes("Split"):
        if not split.name.startswith(SIBLINGS_PREFIX):
            continue
        chain = [editor.maker(split.input[0])]
        while chain[0].op_type != "Conv":
            chain.insert(0, editor.maker(chain[0].input[-1]))
        weights, widths = editor.weights(chain[0]), editor.array(split.input[1])
        if not weights or widths is None:
            continue
        ends = np.cumsum(widths)
        for output, start, end in zip(list(split.output), [0, *ends], ends):
            own: Dict[str, Operand] = {name: values[start:end] for name, values in zip(chain[0].input[1:], weights)}
            for node in chain:
                own[node.output[0]] = result = editor.copy(node, [own.get(name, name) for name in node.input])
            editor.substitute(output, result)
