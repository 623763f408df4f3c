"""From an export to a checked engine."""

import logging
from pathlib import Path
from typing import Optional, Tuple

from yolo_edge.errors import NoGpuError, NoInt8Error, YoloEdgeError, packages_explained
from yolo_edge.files import PathLike, require_writable
from yolo_edge.plugins.library import load_library
from yolo_edge.runtime import description
from yolo_edge.runtime.cuda import Gpu
from yolo_edge.runtime.description import Description, Engine
from yolo_edge.runtime.detector import with_nms
from yolo_edge.runtime.engine_check import TOLERANCES, check_engine
from yolo_edge.runtime.plan import Recipe, compile_plan
from yolo_edge.runtime.tensorrt_api import TensorRt, installed_libraries, load_tensorrt
from yolo_edge.runtime.trt_backend import TrtBackend

log = logging.getLogger(__name__)


def build_engine(
    export: PathLike,
    out: Optional[PathLike] = None,
    *,
    precision: str = "fp32",
    plugin: bool = True,
    workspace_mb: Optional[int] = None,
    nms: Optional[str] = None,
    beta: Optional[float] = None,
) -> Path:
    """Build an engine for this machine, check it on the GPU, and save it: by default beside the export."""
    path = Path(export).with_suffix(".trt") if out is None else Path(out)
    content, described = load_export(Path(export), precision)
    described = described._replace(model=with_nms(described.model, nms, beta))
    require_writable(path)
    tensorrt, gpu = choose_tensorrt(precision)
    log.info("building an %s engine with %s %s", precision.upper(), tensorrt.title, tensorrt.version)

    recipe = Recipe(precision, plugin=False, workspace_mb=workspace_mb)
    plan, note = None, "not asked for"
    if plugin and tensorrt.is_rtx:
        note = "TensorRT-RTX takes no custom plugins"
    elif plugin:
        try:
            plan, note = checked_plan(tensorrt, gpu, content, described, recipe._replace(plugin=True)), ""
        except YoloEdgeError as error:
            note = str(error)
            log.warning("going on without the plugin, so the runtime will launch the same kernels: %s", note)
    has_plugin = plan is not None
    if plan is None:
        plan = checked_plan(tensorrt, gpu, content, described, recipe)
    gpu_name, architecture = (None, None) if gpu is None else (gpu.name, gpu.architecture)
    engine = Engine(
        precision, tensorrt.library, tensorrt.version, gpu_name, architecture, has_plugin, note, described.sha256
    )
    description.save(path, plan, described._replace(engine=engine))
    return path


def load_export(path: Path, precision: str) -> Tuple[bytes, Description]:
    if precision not in TOLERANCES:
        raise YoloEdgeError(f"precision is one of {', '.join(TOLERANCES)}, not {precision!r}")
    content, described = description.load(path)
    if described.engine is not None:
        raise YoloEdgeError(f"{path} is an engine already; build from {path.with_suffix('.onnx')}")
    if described.model.int8 and precision != "int8":
        raise YoloEdgeError(f"{path} is an INT8 export; build it with --int8, or export the model again without")
    if precision == "int8" and not described.model.int8:
        raise YoloEdgeError(f"{path} has no INT8 scales; export the model on a workstation with --int8 --calib PATH")
    return content, described


def choose_tensorrt(precision: str) -> Tuple[TensorRt, Optional[Gpu]]:
    """TensorRT proper where it can run, else TensorRT-RTX, which builds even without a GPU."""
    libraries = installed_libraries() or ["tensorrt"]
    tensorrt = load_tensorrt(libraries[0])
    try:
        gpu = Gpu()
    except NoGpuError as error:
        if "tensorrt_rtx" not in libraries:
            raise NoGpuError(f"TensorRT cannot build here: {error}; export with --onnx-only instead") from None
        log.warning("the engine will not be checked against the model: %s", error)
        return load_tensorrt("tensorrt_rtx"), None
    if precision == "int8" and not gpu.has_int8:
        raise NoInt8Error(
            f"{gpu.name} (sm_{gpu.architecture}) has no INT8 arithmetic; export the trained model without --int8, "
            "then run here: yolo-export MODEL.onnx --fp16"
        )
    return tensorrt, gpu


def checked_plan(
    tensorrt: TensorRt, gpu: Optional[Gpu], export: bytes, described: Description, recipe: Recipe
) -> bytes:
    model = described.model
    if gpu is not None:  # before the long build: this registers the plugin, and finds a missing nvcc
        load_library(gpu.architecture, tensorrt.major if recipe.plugin else None)
    with packages_explained():
        plan = compile_plan(tensorrt, gpu, export, model, recipe)
    if gpu is not None:
        backend = TrtBackend(gpu, tensorrt, plan, model, recipe.plugin, model.default_settings())
        try:
            check_engine(backend, model, described.check, recipe.precision)
        finally:
            backend.close()
        log.info("the engine gives the original model's boxes on the test picture")
    return plan
