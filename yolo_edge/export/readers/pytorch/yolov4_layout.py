"""YOLOv4 as a cfg, for Tianxiaomo/pytorch-YOLOv4, which builds that network in code and so has none."""

from yolo_edge.model.heads import anchor_based

_STAGES = ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4))  # channels and residual blocks
_ANCHORS = "12,16, 19,36, 40,28, 36,75, 76,55, 72,146, 142,110, 192,243, 459,401"


class _Cfg:
    def __init__(self) -> None:
        self.sections: list[str] = []

    def add(self, kind: str, **options: object) -> int:
        self.sections.append("\n".join([f"[{kind}]", *(f"{key}={value}" for key, value in options.items())]))
        return len(self.sections) - 1

    def conv(self, filters: int, size: int, stride: int = 1, activation: str = "leaky") -> int:
        options = {"filters": filters, "size": size, "stride": stride, "activation": activation}
        return self.add("convolutional", batch_normalize=int(activation != "linear"), pad=1, **options)

    def route(self, *layers: int) -> int:
        return self.add("route", layers=",".join(map(str, layers)))

    def alternate(self, narrow: int, count: int) -> int:
        """Narrow 1x1 convolutions with wide 3x3 ones between them."""
        return [self.conv(2 * narrow, 3) if step % 2 else self.conv(narrow, 1) for step in range(count)][-1]

    def csp_stage(self, channels: int, blocks: int) -> int:
        branch = channels if blocks == 1 else channels // 2
        entry = self.conv(channels, 3, 2, "mish")
        direct = self.conv(branch, 1, 1, "mish")
        self.route(entry)
        self.conv(branch, 1, 1, "mish")
        for _ in range(blocks):
            self.conv(channels // 2, 1, 1, "mish")
            self.conv(branch, 3, 1, "mish")
            self.add("shortcut", **{"from": -3})
        self.route(self.conv(branch, 1, 1, "mish"), direct)
        return self.conv(channels, 1, 1, "mish")


def yolov4_cfg(classes: int) -> str:
    cfg = _Cfg()
    cfg.conv(32, 3, 1, "mish")
    stages = [cfg.csp_stage(channels, blocks) for channels, blocks in _STAGES]

    pooled = [cfg.alternate(512, 3)]
    for size in (5, 9, 13):
        cfg.route(pooled[-1])
        pooled.insert(0, cfg.add("maxpool", size=size, stride=1))
    cfg.route(*pooled)
    laterals = {512: cfg.alternate(512, 3)}
    for channels, stage in ((256, stages[3]), (128, stages[2])):
        cfg.conv(channels, 1)
        upsampled = cfg.add("upsample", stride=2)
        cfg.route(stage)
        cfg.route(cfg.conv(channels, 1), upsampled)
        laterals[channels] = cfg.alternate(channels, 5)

    level = laterals[128]
    for index, channels in enumerate((128, 256, 512)):
        if index:
            cfg.route(level)
            cfg.route(cfg.conv(channels, 3, 2), laterals[channels])
            level = cfg.alternate(channels, 5)
        cfg.conv(2 * channels, 3)
        cfg.conv(anchor_based.channel_count(3, classes), 1, 1, "linear")
        mask = ",".join(str(3 * index + offset) for offset in range(3))
        cfg.add("yolo", mask=mask, anchors=_ANCHORS, num=9, classes=classes)  # that project has no scale_x_y
    return "\n".join(["[net]\nwidth=608\nheight=608", *cfg.sections])
