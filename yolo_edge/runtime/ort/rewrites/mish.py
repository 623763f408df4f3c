"""Mish without Softplus, which ONNX Runtime computes so slowly that it can cost more than all the convolutions."""

import numpy as np

from yolo_edge.runtime.ort.rewrites.editing import Editor

_ONE, _TWO = np.array(1), np.array(2)


def vectorize_mish(editor: Editor) -> None:
    """With e = exp(x), Mish is x / (1 + 2 / (e (e + 2))). That form stays right where e overflows or vanishes."""
    for product in editor.nodes("Mul"):
        x, gate = product.input
        tanh = editor.maker(gate, "Tanh")
        softplus = tanh and editor.maker(tanh.input[0], "Softplus")
        if softplus and softplus.input[0] == x:
            e = editor.add("Exp", x)
            excess = editor.add("Div", _TWO, editor.add("Mul", e, editor.add("Add", e, _TWO)))
            editor.substitute(product.output[0], editor.add("Div", x, editor.add("Add", excess, _ONE)))
