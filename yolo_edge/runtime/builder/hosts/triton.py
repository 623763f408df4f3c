"""A Triton model repository, whose engine needs nothing from this runtime."""

import contextlib
import logging
import re
from pathlib import Path
from typing import List, Optional

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.files import PathLike, replacing, require_writable
from yolo_edge.base.outputs import marked
from yolo_edge.model.spec import INPUT_NAME, Model
from yolo_edge.plugins.abi import OUTPUT_NAMES
from yolo_edge.plugins.library import load_library
from yolo_edge.runtime.builder.engine import Job, build_plan, checked_plan, describe_export, find_stack
from yolo_edge.runtime.builder.plan import Recipe

log = logging.getLogger(__name__)

_CONFIG = marked("a config of yolo-edge", b'parameters { key: "resize" value { string_value:')


def build_repository(
    export: PathLike,
    out: Optional[PathLike] = None,
    *,
    precision: str = "fp32",
    nms: Optional[str] = None,
    beta: Optional[float] = None,
    conf: float = 0.25,
    iou: float = 0.45,
) -> Path:
    """Add a model to the repository `out`, by default NAME-triton beside the export. Thresholds are built in."""
    export = Path(export)
    repository = export.with_name(f"{export.stem}-triton") if out is None else Path(out)
    folder = repository / re.sub(r"[^A-Za-z0-9_.-]", "_", export.stem)
    described = describe_export(export, precision)
    model = described.model.with_nms(nms, beta)
    settings = model.nms.settings(conf, iou)
    if model.batch == 1:
        raise YoloEdgeError(f"{export} takes one image at a time; export it with --batch 8 so that Triton can batch")
    stack = find_stack(precision)
    if stack.architecture is None or not stack.takes_plugins:
        raise YoloEdgeError("Triton needs an engine with the plugin; build it with TensorRT on the server's GPU")
    _require_own_folder(folder)

    # The check needs thresholds of its own, so it runs on a twin that takes them as an input.
    twin = Job(stack, export, described, Recipe(precision, plugin=True, float_input=True))
    checked_plan(twin)
    plan = build_plan(twin._replace(recipe=twin.recipe._replace(fixed_settings=settings)))
    files = {
        "1/model.plan": plan,
        "names.txt": "".join(f"{name}\n" for name in model.names).encode(),
        "libyolo_edge.so": Path(load_library(stack.architecture, stack.major).path).read_bytes(),
        "config.pbtxt": _config(folder.name, model, settings.max_detections).encode(),  # last in, so first in place
    }
    with contextlib.ExitStack() as drafts:
        for name, file_content in files.items():
            drafts.enter_context(replacing(folder / name)).write_bytes(file_content)
    plugins = f"--backend-config=tensorrt,plugins={folder / 'libyolo_edge.so'}"
    log.info("serve it with: tritonserver --model-repository=%s %s", repository, plugins)
    return repository


def _require_own_folder(folder: Path) -> None:
    """Its config speaks for all that is in it."""
    config = folder / "config.pbtxt"
    is_ours = config.is_file() and _CONFIG.recognises(config)
    if not is_ours and folder.is_dir() and any(path.is_file() for path in folder.rglob("[!.]*")):
        raise YoloEdgeError(f"{folder} holds a model that yolo-edge did not write; remove it, or choose another output")
    require_writable(folder.parent / "model")


def _config(name: str, model: Model, rows: int) -> str:
    def tensor(role: str, tensor_name: str, kind: str, dims: List[int]) -> str:
        return f'{role} {{ name: "{tensor_name}" data_type: TYPE_{kind} dims: {dims} }}'

    layouts = ("INT32", [1]), ("FP32", [rows, 4]), ("FP32", [rows]), ("INT32", [rows]), ("INT32", [1])
    lines = [
        f'name: "{name}"',
        'platform: "tensorrt_plan"',
        f"max_batch_size: {model.batch}",
        tensor("input", INPUT_NAME, "FP32", [model.channels, model.height, model.width]),
        *(tensor("output", output, *layout) for output, layout in zip(OUTPUT_NAMES, layouts)),
        "dynamic_batching { max_queue_delay_microseconds: 1000 }",
        f'parameters {{ key: "resize" value {{ string_value: "{model.resize}" }} }}',
    ]
    return "\n".join(lines) + "\n"
