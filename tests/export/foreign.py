"""Small ONNX files in the forms that other exporters write."""

import warnings

import numpy as np
import onnx
import torch
from torch import nn

WIDTH, HEIGHT = 96, 64
STRIDES = (8, 16)
ANCHORS = (((10.0, 13.0), (16.5, 30.0)), ((30.0, 61.0), (62.0, 45.25)))


class Attention(nn.Module):
    def forward(self, x):
        flat = x.flatten(2)
        return x + (flat @ (flat.transpose(1, 2) @ flat / 8).softmax(-1)).reshape(x.shape)


class Trunk(nn.Module):
    """Gives a map of 8 channels at each of STRIDES."""

    def __init__(self, activation=nn.SiLU, extra=nn.Identity, input_range=1):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 8, 8), activation())
        self.down = nn.Sequential(nn.Conv2d(8, 16, 3, 2, 1), activation(), extra())
        self.stem[0].weight.data *= 6 / input_range

    def forward(self, images):
        fine = self.stem(images)
        first, second = self.down(fine).chunk(2, 1)
        return fine + nn.functional.interpolate(first, scale_factor=2.0), second


def grid_of(features):
    """[positions, 2], across and down."""
    rows, columns = torch.meshgrid(torch.arange(features.shape[2]), torch.arange(features.shape[3]), indexing="ij")
    return torch.stack([columns, rows], -1).reshape(-1, 2).float()


class WithAnchors(nn.Module):
    """[batch, cells, 5 + classes], as YOLOv5 and YOLOv7 give."""

    def __init__(self, classes=3, decode="squared", scale_xy=2.0, implicit=False, coarse_first=False, **trunk):
        super().__init__()
        self.trunk, self.decode, self.scale_xy, self.coarse_first = Trunk(**trunk), decode, scale_xy, coarse_first
        self.heads = nn.ModuleList(nn.Conv2d(8, 2 * (5 + classes), 1) for _ in STRIDES)
        self.gain = nn.Parameter(torch.rand(1, 2 * (5 + classes), 1, 1) + 0.5) if implicit else None

    def logits(self, images):
        heads = [head(features) for head, features in zip(self.heads, self.trunk(images))]
        return heads if self.gain is None else [head * self.gain for head in heads]

    def forward(self, images):
        levels = []
        for logits, stride, anchors in zip(self.logits(images), STRIDES, ANCHORS):
            rows = logits.reshape(logits.shape[0], 2, self.heads[0].out_channels // 2, -1).transpose(2, 3)
            units = rows.sigmoid()
            centres = ((units[..., :2] - 0.5) * self.scale_xy + 0.5 + grid_of(logits)) * stride
            factors = {"squared": (2 * units) ** 2, "exponential": rows.exp(), "cubed": (2 * units) ** 3}[self.decode]
            sizes = factors[..., 2:4] * torch.tensor(anchors)[:, None]
            levels.append(torch.cat([centres, sizes, units[..., 4:]], -1).flatten(1, 2))
        return torch.cat(levels[::-1] if self.coarse_first else levels, 1)


class AnchorFree(nn.Module):
    """[batch, 4 + classes + extras, cells], as Ultralytics gives."""

    def __init__(self, classes=3, bins=16, extras=0, **trunk):
        super().__init__()
        self.trunk, self.bins = Trunk(**trunk), bins
        widths = [4 * bins, classes, extras][: 3 if extras else 2]
        self.levels = nn.ModuleList(
            nn.ModuleList(nn.Sequential(nn.Conv2d(8, 8, 1), nn.ReLU(), nn.Conv2d(8, width, 1)) for width in widths)
            for _ in STRIDES
        )
        self.mean = nn.Conv2d(bins, 1, 1, bias=False)
        self.mean.weight.data = torch.arange(float(bins)).view(1, bins, 1, 1)

    def forward(self, images):
        levels = []
        for features, branches, stride in zip(self.trunk(images), self.levels, STRIDES):
            distances, classes, *extras = (branch(features).flatten(2) for branch in branches)
            if self.bins > 1:
                by_side = distances.reshape(distances.shape[0], 4, self.bins, -1)
                distances = self.mean(by_side.transpose(1, 2).softmax(1))[:, 0]
            before, after = distances[:, :2], distances[:, 2:]
            centres = grid_of(features).transpose(0, 1) + 0.5 + (after - before) / 2
            levels.append(torch.cat([centres * stride, (before + after) * stride, classes.sigmoid(), *extras], 1))
        return torch.cat(levels, 2)


class Yolox(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = Trunk()
        self.box, self.objectness, self.classes, self.tower = (nn.Conv2d(8, width, 1) for width in (4, 1, 3, 8))

    def forward(self, images):
        x = self.trunk(images)[0]
        parts = self.box(x), self.objectness(x).sigmoid(), self.classes(self.tower(x).relu()).sigmoid()
        return torch.cat(parts, 1).flatten(2).transpose(1, 2)


class Then(nn.Module):
    """A detector and a function of it and the images."""

    def __init__(self, detector, function):
        super().__init__()
        self.detector, self.function, self.prototypes = detector, function, nn.Conv2d(3, 4, 4, 4)

    def forward(self, images):
        return self.function(self, images)


class OnnxNms(torch.autograd.Function):
    @staticmethod
    def forward(_, boxes, scores):
        return torch.zeros(2, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(graph, boxes, scores):
        return graph.op("NonMaxSuppression", boxes, scores, graph.op("Constant", value_t=torch.tensor([100])))


class PluginNms(torch.autograd.Function):
    @staticmethod
    def forward(_, boxes, scores):
        return boxes[:, :9].clone(), scores[:, :9, 0].clone()

    @staticmethod
    def symbolic(graph, boxes, scores):
        return graph.op("TRT::EfficientNMS_TRT", boxes, scores, box_coding_i=1, outputs=2)


def corners(boxes):
    return torch.cat([boxes[..., :2] - boxes[..., 2:4] / 2, boxes[..., :2] + boxes[..., 2:4] / 2], -1)


def boxes_and_scores(model, images):
    rows = model.detector(images)
    if isinstance(model.detector, AnchorFree):
        return rows.transpose(1, 2)[..., :4], rows.transpose(1, 2)[..., 4:]
    return rows[..., :4], rows[..., 4:5] if rows.shape[2] == 6 else rows[..., 4:5] * rows[..., 5:]


def onnx_nms(model, images):
    boxes, scores = boxes_and_scores(model, images)
    boxes, (best, classes) = corners(boxes), scores.max(2, keepdim=True)
    kept = OnnxNms.apply(boxes + classes * 640.0, best.transpose(1, 2))[:, 2]
    return torch.cat([boxes[0, kept], classes[0, kept].float(), best[0, kept]], 1)


def plugin_nms(model, images):
    return PluginNms.apply(*boxes_and_scores(model, images))


def top_k(model, images):
    boxes, scores = boxes_and_scores(model, images)
    best, cells = scores.amax(2).topk(10)
    return torch.cat([corners(boxes).gather(1, cells[..., None].expand(-1, -1, 4)), best[..., None]], 2)


def write(module, path, opset=13, batch=1, dynamic=False, half=False, **metadata):
    images = torch.zeros(batch, 3, HEIGHT, WIDTH)
    axes = {"input": {0: "batch", 2: "height", 3: "width"}} if dynamic else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"dynamo": False, "opset_version": opset, "input_names": ["input"], "dynamic_axes": axes}
        torch.onnx.export(module.eval(), (images,), path, **options)
        model = onnx.load(path)
        if half:
            from onnxruntime.transformers.float16 import convert_float_to_float16

            model = convert_float_to_float16(model)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def predictions(detector, images):
    """A detector's own answer, as rows."""
    with torch.no_grad():
        rows = detector(torch.from_numpy(images)).numpy()
    return np.swapaxes(rows, 1, 2) if isinstance(detector, AnchorFree) else rows
