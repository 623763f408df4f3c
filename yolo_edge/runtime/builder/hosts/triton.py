"""A Triton model repository, whose engine needs nothing from this runtime."""

import logging
import re
import shlex
from pathlib import Path
from typing import List, Optional

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.files import PathLike
from yolo_edge.base.outputs import marked
from yolo_edge.model.spec import INPUT_NAME, Model
from yolo_edge.plugins.abi import OUTPUT_NAMES
from yolo_edge.plugins.library import load_library
from yolo_edge.runtime.builder.engine import Job
from yolo_edge.runtime.builder.hosts import common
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
    iou: Optional[float] = None,
) -> Path:
    """Add a model to the repository `out`, by default NAME-triton beside the export. Thresholds are built in."""
    export = Path(export)
    repository = export.with_name(f"{export.stem}-triton") if out is None else Path(out)
    folder = repository / re.sub(r"[^A-Za-z0-9_.-]", "_", export.stem)
    described, settings = common.describe_for_host(export, precision, nms, beta, conf, iou)
    model = described.model
    if model.batch == 1:
        raise YoloEdgeError(f"{export} takes one image at a time; export it with --batch 8 so that Triton can batch")
    stack, architecture = common.find_plugin_stack(precision, "Triton")
    common.require_own_folder(folder / "config.pbtxt", _CONFIG)
    twin = Job(stack, export, described, Recipe(precision, plugin=True, float_input=True))
    files = {
        "1/model.plan": common.fixed_plan(twin, settings),
        "names.txt": "".join(f"{name}\n" for name in model.names).encode(),
        common.LIBRARY_NAME: Path(load_library(architecture, stack.major).path).read_bytes(),
        "config.pbtxt": _config(folder.name, model, settings.max_detections).encode(),
    }
    common.write_files(folder, files)
    library = shlex.quote(str(folder / common.LIBRARY_NAME))
    server = f"tritonserver --model-repository={shlex.quote(str(repository))}"
    if stack.version.startswith("8.2."):  # The Triton releases of that age have no setting for plugins.
        log.info("serve it with: LD_PRELOAD=%s %s", library, server)
    else:
        log.info("serve it with: %s --backend-config=tensorrt,plugins=%s", server, library)
    return repository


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
