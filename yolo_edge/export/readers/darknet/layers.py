"""Each kind of cfg section as a PyTorch operation."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolo_edge.export import operators
from yolo_edge.export.operators import Apply, TensorFunction, channels_of
from yolo_edge.export.readers.darknet.cfg import Section


@dataclass(frozen=True)
class Dialect:
    """The PyTorch projects that read cfg files differ from Darknet in a few places."""

    batch_norm_epsilon: float = 1e-5
    reorg_is_focus: bool = False
    sigmoid_shortcut_weights: bool = False


@dataclass(frozen=True)
class Shape:
    channels: int
    stride: tuple[Fraction, Fraction] | None = Fraction(1), Fraction(1)  # across and down; None after global pooling

    def shrunk(self, across: int | Fraction, down: int | Fraction) -> "Shape":
        return replace(self, stride=self.stride and (self.stride[0] * across, self.stride[1] * down))


@dataclass(frozen=True)
class Layer:
    operation: nn.Module
    shape: Shape
    sources: tuple[int, ...] = ()  # indices of layers; the previous one if none
    activation: str = "linear"


@dataclass
class Context:
    """The network so far."""

    dialect: Dialect
    input_shape: Shape
    layers: list[Layer] = field(default_factory=list)

    @property
    def previous(self) -> Shape:
        return self.layers[-1].shape if self.layers else self.input_shape

    def resolve(self, section: Section, key: str) -> tuple[int, ...]:
        count = len(self.layers)
        indices = tuple(index + count if index < 0 else index for index in section.integers(key))
        if not all(0 <= index < count for index in indices):
            raise section.error(f"{key} names a layer outside 0 to {count - 1}, those before this one", key)
        return indices

    def shapes(self, section: Section, indices: tuple[int, ...]) -> list[Shape]:
        """Of layers that are combined pixel by pixel."""
        shapes = [self.layers[index].shape for index in indices]
        if len({shape.stride for shape in shapes}) > 1:
            raise section.error(f"[{section.kind}] joins layers {list(indices)}, whose widths or heights differ")
        return shapes


ACTIVATIONS: dict[str, TensorFunction] = {
    "linear": lambda x: x,
    "logistic": torch.sigmoid,
    "leaky": lambda x: functional.leaky_relu(x, 0.1),
    "revleaky": lambda x: functional.leaky_relu(x, 0.1),
    "relie": lambda x: functional.leaky_relu(x, 0.01),
    "relu": functional.relu,
    "relu6": functional.relu6,
    "mish": functional.mish,
    "hard_mish": lambda x: x * (x / 2 + 1).clamp(0, 1),
    "swish": functional.silu,
    "silu": functional.silu,
    "elu": functional.elu,
    "tanh": torch.tanh,
}


def _activation(section: Section, default: str) -> str:
    name = section.text("activation", default)
    if name not in ACTIVATIONS:
        raise section.error(f"the activation {name!r} is not supported", "activation")
    if "activation" in section.options and section.options["activation"].commented and name != "relu":
        raise section.error(
            f"Darknet takes this comment as part of the name, and runs relu in place of {name}; "
            "write the one that the model was trained with, and move the comment to its own line",
            "activation",
        )
    return name


def _strides(section: Section) -> tuple[int, int]:
    stride = section.integer("stride", 1, minimum=1)
    return section.integer("stride_x", stride, minimum=1), section.integer("stride_y", stride, minimum=1)


def _convolutional(section: Section, context: Context) -> Layer:
    filters, size, groups = (section.integer(key, 1, minimum=1) for key in ("filters", "size", "groups"))
    across, down = _strides(section)
    dilation = section.integer("dilation", 1, minimum=1)
    padding = section.integer("padding", 0, minimum=0)
    padding = size // 2 if section.integer("pad", 0) else padding
    normalized = any([section.integer("batch_normalize", 0), section.integer("cbn", 0)])
    channels = context.previous.channels
    if channels % groups or filters % groups:
        raise section.error(f"{groups} groups do not divide {channels} channels and {filters} filters", "groups")
    if channels // groups * filters * size * size >= 1 << 31 or padding > 1024:
        raise section.error(f"a convolution of {channels} channels, {filters} filters and size {size} is too large")
    dilation = dilation if size > 1 else 1
    conv = nn.Conv2d(channels, filters, size, (down, across), padding * dilation, dilation, groups, not normalized)
    steps = [conv, nn.BatchNorm2d(filters, context.dialect.batch_norm_epsilon)] if normalized else [conv]
    operation = nn.Sequential(*steps)
    if "share_index" in section.options:
        _share(section, operation, context.layers[context.resolve(section, "share_index")[0]].operation)
    shape = replace(context.previous.shrunk(across, down), channels=filters)
    return Layer(operation, shape, activation=_activation(section, "logistic"))


def _share(section: Section, operation: nn.Sequential, owner: nn.Module) -> None:
    if [t.shape for t in operation.state_dict().values()] != [t.shape for t in owner.state_dict().values()]:
        raise section.error("share_index names a layer of another shape", "share_index")
    for own, shared in zip(operation, owner.children()):
        own._parameters, own._buffers = shared._parameters, shared._buffers  # so loading one loads both


def _pool(section: Section, context: Context) -> Layer:
    across, down = _strides(section)
    size = section.integer("size", section.integer("stride", 1), minimum=1)
    padding = section.integer("padding", size - 1, minimum=0)
    if size > 1024 or padding > 2 * (size - 1):
        raise section.error(f"a pool of size {size} with padding {padding} is not supported")
    before = padding // 2
    # The default padding mostly lies past the last window, and engines are faster without it.
    after = [max(size - step - before, 0) if padding == size - 1 else padding - before for step in (down, across)]
    operator = "MaxPool" if section.kind == "maxpool" else "AveragePool"
    operation = Apply(lambda x: operators.pool(x, operator, size, (down, across), [before, before, *after]))
    return Layer(operation, context.previous.shrunk(across, down))


def _global_pool(_: Section, context: Context) -> Layer:
    return Layer(nn.AdaptiveAvgPool2d(1), replace(context.previous, stride=None))


def _upsample(section: Section, context: Context) -> Layer:
    factor, scale = section.integer("stride", 2, minimum=1), section.real("scale", 1)

    def upsample(x: Tensor) -> Tensor:
        return functional.interpolate(x if scale == 1 else x * scale, scale_factor=float(factor), mode="nearest")

    return Layer(Apply(upsample), context.previous.shrunk(Fraction(1, factor), Fraction(1, factor)))


def _route(section: Section, context: Context) -> Layer:
    sources = context.resolve(section, "layers")
    shapes = context.shapes(section, sources)
    groups = 2 if section.kind == "route_lhalf" else section.integer("groups", 1, minimum=1)
    group = section.integer("group_id", 0, minimum=0)
    if group >= groups or any(shape.channels % groups for shape in shapes):
        raise section.error(f"group {group} of {groups} does not fit channels {[s.channels for s in shapes]}", "groups")
    widths = [shape.channels // groups for shape in shapes]

    def route(*inputs: Tensor) -> Tensor:
        parts = [x if groups == 1 else x[:, group * width : (group + 1) * width] for x, width in zip(inputs, widths)]
        return operators.concatenate(parts)

    return Layer(Apply(route), replace(shapes[0], channels=sum(widths)), sources)


_SHORTCUT_NORMALIZATIONS: dict[str, TensorFunction] = {
    "relu": lambda w: w.clamp(min=1e-3) / (1e-4 + w.clamp(min=1e-3).sum(0)),
    "softmax": lambda w: (w - w.amax(0)).exp() / (1e-4 + (w - w.amax(0)).exp().sum(0)),
}


class Shortcut(nn.Module):
    """Adds each further input to as many channels of the first as both have."""

    def __init__(self, weights: Tensor | None = None, normalize: TensorFunction = torch.clone) -> None:
        super().__init__()
        self.w = None if weights is None else nn.Parameter(weights)
        self.normalize = normalize

    def forward(self, total: Tensor, *others: Tensor) -> Tensor:
        weights = None if self.w is None else self.normalize(self.w).reshape(len(others) + 1, 1, -1, 1, 1)
        if weights is not None:
            total = total * weights[0]
        for index, other in enumerate(others, 1):
            shared = min(channels_of(total), channels_of(other))
            other = other if channels_of(other) == shared else other[:, :shared]
            if weights is not None:
                other = other * weights[index][:, :shared]
            if channels_of(total) == shared:
                total = total + other
            else:
                total = torch.cat([total[:, :shared] + other, total[:, shared:]], 1)
        return total


def _shortcut(section: Section, context: Context) -> Layer:
    sources = (len(context.layers) - 1, *context.resolve(section, "from"))
    shape, count = context.shapes(section, sources)[0], len(sources)
    kind = section.text("weights_type", "none")
    normalization = section.text("weights_normalization", "none").removeprefix("avg_")
    if kind == "none":
        operation = Shortcut()
    elif context.dialect.sigmoid_shortcut_weights:
        operation = Shortcut(torch.zeros(count), lambda w: w.sigmoid() * (2 / count))
    elif kind not in ("per_feature", "per_layer", "per_channel"):
        raise section.error(f"weights_type={kind} is not one of Darknet's", "weights_type")
    elif normalization not in _SHORTCUT_NORMALIZATIONS:
        raise section.error("a weighted shortcut needs weights_normalization=relu or softmax", "weights_type")
    else:
        weights = torch.ones(count, shape.channels if kind == "per_channel" else 1)
        operation = Shortcut(weights, _SHORTCUT_NORMALIZATIONS[normalization])
    return Layer(operation, shape, sources, _activation(section, "linear"))


def _product(section: Section, context: Context) -> Layer:
    """[sam] and [scale_channels]: the previous layer scales another."""
    source = context.resolve(section, "from")[0]
    shape = context.layers[source].shape
    if section.kind == "sam":
        wanted = shape
    else:
        wanted = replace(shape, channels=1) if section.integer("scale_wh", 0) else replace(shape, stride=None)
    if context.previous != wanted:
        raise section.error(f"the layer before this [{section.kind}] does not have the shape to scale layer {source}")
    return Layer(Apply(torch.mul), shape, (source, len(context.layers) - 1), _activation(section, "linear"))


def _reorg(section: Section, context: Context) -> Layer:
    focus = section.kind == "reorg" and context.dialect.reorg_is_focus
    block, channels = 2 if focus else section.integer("stride", 1, minimum=1), context.previous.channels

    def reorg(x: Tensor) -> Tensor:
        if focus:
            return operators.interleave(x)
        if section.kind == "reorg3d":
            return operators.space_to_depth(x, block)
        # The old [reorg] applies the same map to its memory, read as a thinner and larger tensor.
        height, width = int(x.shape[2]), int(x.shape[3])
        moved = operators.space_to_depth(x.reshape(-1, channels // block**2, height * block, width * block), block)
        return moved.reshape(-1, channels * block**2, height // block, width // block)

    return Layer(Apply(reorg), replace(context.previous.shrunk(block, block), channels=channels * block**2))


def _batchnorm(_: Section, context: Context) -> Layer:
    norm = nn.BatchNorm2d(context.previous.channels, context.dialect.batch_norm_epsilon)
    return Layer(norm, context.previous)


def _pass_through(section: Section, context: Context) -> Layer:
    activation = _activation(section, "linear") if section.kind == "activation" else "linear"
    return Layer(nn.Identity(), context.previous, activation=activation)


LAYERS: dict[str, Callable[[Section, Context], Layer]] = {
    "convolutional": _convolutional,
    "maxpool": _pool,
    "local_avgpool": _pool,
    "avgpool": _global_pool,
    "upsample": _upsample,
    "route": _route,
    "route_lhalf": _route,
    "shortcut": _shortcut,
    "sam": _product,
    "scale_channels": _product,
    "reorg": _reorg,
    "reorg3d": _reorg,
    "batchnorm": _batchnorm,
    "activation": _pass_through,
    "dropout": _pass_through,
    "empty": _pass_through,
    "yolo": _pass_through,
}
