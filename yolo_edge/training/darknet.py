"""Cfg models: scaling their width, and writing them back in Darknet's own files."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import torch

from yolo_edge.base.files import replacing
from yolo_edge.export.network import HeadSpec, Network
from yolo_edge.export.readers.darknet.cfg import Section, cfg_text, parse_cfg
from yolo_edge.export.readers.darknet.layers import LAYERS, Context, Dialect, Shape
from yolo_edge.export.readers.darknet.weights import write_weights
from yolo_edge.model.heads.anchor_based import channel_count

_MULTIPLE = 8  # of channels, which FP16 tensor cores take without padding


def scale_width(sections: Sequence[Section], factor: float) -> None:
    """Scale the filters of every convolution but those of the heads."""
    net, *body = sections
    before, after = (Context(Dialect(), Shape(net.integer("channels", 3))) for _ in range(2))
    with torch.device("meta"):
        for section in body:
            before.layers.append(LAYERS[section.kind](section, before))
        inputs = [before.input_shape, *(layer.shape for layer in before.layers)]
        parts = _parts(body, before)
        for section, following, old in zip(body, body[1:], inputs):
            if section.kind == "convolutional" and following.kind != "yolo":
                multiple = _MULTIPLE * parts.get(section.integer("filters", 1), 1)
                _scale_convolution(section, factor, old.channels, after.previous.channels, multiple)
                if following.kind in ("sam", "scale_channels") and not following.integer("scale_wh", 0):
                    (gated,) = following.integers("from")  # which the gate must match
                    section.override(filters=str(after.layers[gated + 1 if gated < 0 else gated].shape.channels))
            after.layers.append(LAYERS[section.kind](section, after))


def _parts(body: Sequence[Section], context: Context) -> dict[int, int]:
    """The numbers of channels that a route divides, and into how many parts. Layers of one width stay alike."""
    return {
        context.layers[source].shape.channels: groups
        for section, layer in zip(body, context.layers)
        if section.kind == "route" and (groups := section.integer("groups", 1)) > 1
        for source in layer.sources
    }


def _scale_convolution(section: Section, factor: float, old_inputs: int, new_inputs: int, multiple: int) -> None:
    filters, groups = section.integer("filters", 1), section.integer("groups", 1)
    if 1 < groups == old_inputs:  # depthwise
        section.override(filters=str(filters // groups * new_inputs), groups=str(new_inputs))
    elif filters >= _MULTIPLE:  # fewer are a gate or a bottleneck
        scaled = math.ceil(filters * factor / multiple) * multiple
        section.override(filters=str(scaled))
        if groups > 1:
            section.override(groups=str(math.gcd(groups, new_inputs, scaled)))


def is_darknet(network: Network) -> bool:
    return network.origin.model is None


def trained_cfg(network: Network) -> str:
    """The cfg that the network started from, with its new size, classes and anchors."""
    sections = parse_cfg(network.origin.cfg or "", "the cfg")
    sections[0].override(width=str(network.size[0]), height=str(network.size[1]))
    heads = cast(Sequence[HeadSpec], network.heads)
    anchors = sorted({(across, down) for head in heads for across, down in head.anchors}, key=math.prod)
    ends = [(before, section) for before, section in itertools.pairwise(sections) if section.kind == "yolo"]
    for (convolution, yolo), head in zip(ends, heads):
        if convolution.kind == "convolutional":
            convolution.override(filters=str(channel_count(len(head.anchors), network.class_count)))
        yolo.override(
            mask=",".join(str(anchors.index((across, down))) for across, down in head.anchors),
            anchors=", ".join(f"{across:g},{down:g}" for across, down in anchors),
            num=str(len(anchors)),
            classes=str(network.class_count),
            scale_x_y=f"{head.scale_xy:g}",
        )
    return cfg_text(sections)


def write_files(network: Network, weights: Path, cfg: Path, names: Path) -> None:
    with replacing(weights) as weights_draft, replacing(cfg) as cfg_draft, replacing(names) as names_draft:
        write_weights(network.module, weights_draft)
        cfg_draft.write_text(network.origin.cfg or "", "utf-8")
        names_draft.write_text("".join(f"{name}\n" for name in network.names or ()), "utf-8")
