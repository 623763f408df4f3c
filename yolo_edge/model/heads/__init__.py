"""How each kind of head lays out its channels and decodes them. A kind is one file here, and one entry below."""

from typing import Dict, Type, Union

from yolo_edge.model.heads.anchor_based import AnchorHead, AnchorLayout
from yolo_edge.model.heads.anchor_free import AnchorFreeHead, AnchorFreeLayout
from yolo_edge.model.heads.layout import Layout

Head = Union[AnchorHead, AnchorFreeHead]

LAYOUTS: Dict[type, Type[Layout]] = {AnchorHead: AnchorLayout, AnchorFreeHead: AnchorFreeLayout}
