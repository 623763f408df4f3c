"""The first convolution reads pixels as a frame holds them, so that nothing has to part, swap or scale the colours."""

from yolo_edge.model.onnx_file import attribute
from yolo_edge.model.spec import INPUT_NAME
from yolo_edge.runtime.ort.rewrites.editing import Editor


def read_packed_pixels(editor: Editor) -> bool:
    """The input becomes [batch, 1, height, width * channels], BGR from 0 to 255, if one plain convolution reads it."""
    conv, *others = editor.readers(INPUT_NAME)
    weights = editor.convolution_weights(conv) if conv.op_type == "Conv" and not others else []
    if not weights or max(attribute(conv, "group", [1]) + attribute(conv, "dilations", [1])) > 1:
        return False
    if not attribute(conv, "pads"):  # auto_pad would not count in whole pixels
        return False
    filters, channels, height, _ = weights[0].shape
    kernel = weights[0][:, ::-1].transpose(0, 2, 3, 1).reshape(filters, 1, height, -1) / 255
    (down, across), (top, left, bottom, right) = attribute(conv, "strides", [1, 1]), attribute(conv, "pads")
    strides, pads = [down, across * channels], [top, left * channels, bottom, right * channels]
    editor.substitute(conv.output[0], editor.add("Conv", INPUT_NAME, kernel, *weights[1:], strides=strides, pads=pads))
    _, planes, _, columns = editor.graph.input[0].type.tensor_type.shape.dim
    planes.dim_value, columns.dim_value = 1, columns.dim_value * channels
    return True
