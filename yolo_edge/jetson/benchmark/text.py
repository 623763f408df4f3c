"""A benchmark's result, for people."""

from typing import Any, Dict

from yolo_edge.base import tables
from yolo_edge.jetson.benchmark.timing import PERCENTILES

_LOAD_FORMATS = {
    "frames_per_second": "{:.1f} frames a second",
    "watts": "{:.1f} W",
    "joules_per_frame": "{:.3f} J a frame",
    "celsius": "{:.0f} C",
    "gpu_mhz": "GPU {:.0f} MHz",
    "cpu_mhz": "CPU {:.0f} MHz",
}
_SLOWEST_LAYERS = 15


def load_as_text(load: Dict[str, Any]) -> str:
    parts = [form.format(load[name]) for name, form in _LOAD_FORMATS.items() if load.get(name) is not None]
    if load.get("throttled"):
        parts.append("THROTTLED")
    return ", ".join(parts)


def as_text(result: Dict[str, Any]) -> str:
    size, hardware = "x".join(map(str, result["size"])), result["hardware"]
    lines = ["{model}: {0}, {precision}, batch {batch}, on {backend}".format(size, **result)]
    if hardware["name"]:
        lines.append("{name}, JetPack {jetpack}, power mode {power_mode}".format(**hardware))
    if "frame_size" in result:
        frames = "{runs} runs on {frame_size[0]}x{frame_size[1]} frames, {detections_per_frame:.1f} detections a frame"
        lines.append(frames.format(**result))
    rows = list(result["latency_ms"].items())
    rows += [(f"  at batch {times['batch']}", times) for times in result.get("batches", [])[:-1]]
    columns = [f"p{rank}" for rank in PERCENTILES]
    figures = [[name, *(f"{times[column]:.3f}" for column in columns)] for name, times in rows]
    lines.append(tables.aligned([["ms", *columns], *figures], figures=True))
    memory = [f"{size:.0f} MB {name}" for name, size in result["peak_memory_mb"].items() if size is not None]
    lines.append(
        tables.aligned([("throughput", load_as_text(result["throughput"])), ("peak memory", ", ".join(memory))])
    )
    slowest = sorted(result.get("layers_ms", {}).items(), key=lambda layer: -layer[1])[:_SLOWEST_LAYERS]
    return "\n".join(lines + [f"{milliseconds:9.3f} ms  {name[:100]}" for name, milliseconds in slowest])
