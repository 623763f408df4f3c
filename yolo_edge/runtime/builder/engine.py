"""From an export to a checked engine.

The caller's process never starts CUDA. Each build and each check has a process of its own, one after another,
so that on a board with 2 GB they never add up, and a crash in the plugin leaves the way open without it.
"""

import logging
from pathlib import Path
from typing import NamedTuple, Optional, Tuple

from yolo_edge.base.errors import KilledError, NoGpuError, NoInt8Error, NoTacticError, YoloEdgeError
from yolo_edge.base.files import PathLike
from yolo_edge.base.outputs import Inputs, holds_something
from yolo_edge.model import description
from yolo_edge.model.description import Description, Engine
from yolo_edge.model.onnx_file import without_decode
from yolo_edge.model.staleness import NO_PLUGIN_ASKED, export_beside, is_another_export
from yolo_edge.plugins.library import load_library
from yolo_edge.runtime.builder.check import TOLERANCES, check_engine
from yolo_edge.runtime.builder.missing_kernels import Memory, Remedies, layers_named, next_remedies
from yolo_edge.runtime.builder.plan import Recipe, compile_plan, pools_need_cudnn
from yolo_edge.runtime.builder.process import in_child_process
from yolo_edge.runtime.trt.api import installed_libraries, load_tensorrt
from yolo_edge.runtime.trt.backend import TrtBackend
from yolo_edge.runtime.trt.cuda import Gpu

log = logging.getLogger(__name__)

_MOST_TRIES = 8


class Stack(NamedTuple):
    """The TensorRT and the GPU that a build uses."""

    library: str
    title: str
    version: str
    major: int
    takes_plugins: bool
    gpu: Optional[str] = None
    architecture: Optional[str] = None


class Job(NamedTuple):
    stack: Stack
    export: Path
    described: Description
    recipe: Recipe


def build_engine(
    export: PathLike,
    out: Optional[PathLike] = None,
    *,
    precision: str = "fp32",
    plugin: bool = True,
    workspace_mb: Optional[int] = None,
    nms: Optional[str] = None,
    beta: Optional[float] = None,
    force: bool = True,
) -> Path:
    """Build a TensorRT engine for this machine, check it on the GPU, and write it with its description.

    Args:
        export: An `.onnx` file from `export_file`, with its description beside it.
        out: The file to write. By default, the export's name with `.trt`.
        precision: "fp32", "fp16", or "int8" for an export with INT8 scales.
        plugin: Whether the engine holds decode and NMS. If not, `Detector` launches the same kernels after it.
        workspace_mb: The builder's working memory. By default, half of the GPU's free memory.
        nms: "iou" or "diou", in place of the export's rule.
        beta: The exponent of DIoU-NMS. Given alone, it selects DIoU.
        force: Whether to build even if the engine that is there has these options, and still runs on this machine.
            `yolo-export` gives False unless it has `--force`.

    Returns:
        The path of the engine.

    Example:
        >>> build_engine("shapes.onnx", precision="fp16")
        PosixPath('shapes.trt')
    """
    path = Path(export).with_suffix(".trt") if out is None else Path(out)
    described = describe_export(Path(export), precision)
    described = described._replace(model=described.model.with_nms(nms, beta))
    description.require_target(path, for_engine=True, inputs=Inputs([Path(export)]))
    if is_another_export(export_beside(path), described.sha256):
        raise YoloEdgeError(f"{path} would pass for the engine of {export_beside(path)}; choose another output")
    stack = find_stack(precision)
    job = Job(stack, Path(export), described, Recipe(precision, plugin=False, workspace_mb=workspace_mb))
    if not force and holds_something(path):
        reason = _reason_to_rebuild(path, job, plugin)
        if reason is None:
            log.info("%s is still valid; --force builds it again", path)
            return path
        log.info("%s is out of date: %s", path, reason)
    log.info("building an %s engine with %s %s", precision.upper(), stack.title, stack.version)

    plan, note = None, NO_PLUGIN_ASKED
    if plugin and not stack.takes_plugins:
        note = f"{stack.title} takes no custom plugins"
    elif plugin:
        plan, note = _plan_with_plugin(job)
    has_plugin = plan is not None
    if plan is None:
        plan = checked_plan(job)
    engine = Engine(
        precision, stack.library, stack.version, stack.gpu, stack.architecture, has_plugin, note, described.sha256
    )
    description.save(path, plan, described._replace(engine=engine))
    return path


def describe_export(path: Path, precision: str) -> Description:
    if precision not in TOLERANCES:
        raise YoloEdgeError(f"precision is one of {', '.join(TOLERANCES)}, not {precision!r}")
    _, described = description.load(path)
    if described.engine is not None:
        raise YoloEdgeError(f"{path} is an engine already; build from {path.with_suffix('.onnx')}")
    if described.model.int8 and precision != "int8":
        raise YoloEdgeError(f"{path} is an INT8 export; build it with --int8, or export the model again without")
    if precision == "int8" and not described.model.int8:
        raise YoloEdgeError(f"{path} has no INT8 scales; export the model on a workstation with --int8 --calib PATH")
    return described


def find_stack(precision: str) -> Stack:
    """TensorRT proper where it can run, else TensorRT-RTX, which builds even without a GPU."""
    return in_child_process(_find_stack, precision)


def build_plan(job: Job) -> bytes:
    """If TensorRT has no kernel for a layer, the next try changes that layer."""
    memory = Memory(job.stack, job.described.sha256, job.recipe.precision, job.recipe.workspace_mb)
    remedies = recalled = memory.recall()
    if recalled != Remedies():
        log.warning("building %s, as an earlier build had to; %s records that", remedies.summary(), memory.path)
    elif job.stack.version.startswith("8.2.") and in_child_process(_pools_need_cudnn, job):
        remedies = Remedies(external_tactics=True)
        log.warning(
            "TensorRT %s has no kernel for this model's pools; building %s", job.stack.version, remedies.summary()
        )
    tries = 0
    while True:
        job, tries = job._replace(recipe=job.recipe._replace(remedies=remedies)), tries + 1
        try:
            plan = in_child_process(_compile, job)
            break
        except NoTacticError as error:
            remedies = _remedies_after(error, job)
            if tries == _MOST_TRIES:
                memory.keep(remedies)
                raise NoTacticError(f"{error}; that was try {tries}, so run it again to go on, or use FP16") from None
            log.warning("%s; building again %s", error, remedies.summary())
    if remedies != recalled:
        memory.keep(remedies)
    return plan


def _remedies_after(error: NoTacticError, job: Job) -> Remedies:
    graph = without_decode(job.export.read_bytes(), job.described.model).graph
    failed = layers_named(graph, str(error))
    if not failed and job.recipe.plugin:
        raise YoloEdgeError(str(error))  # the layer is none of the model's, so it may be the plugin
    remedies = next_remedies(graph, failed, job.recipe.remedies, has_cudnn=job.stack.major == 8)
    if remedies is None:
        other_precision = {"int8": ", or an FP16 export", "fp16": ", or FP32"}.get(job.recipe.precision, "")
        raise NoTacticError(f"{error}; try a larger --workspace{other_precision}") from None
    return remedies


def checked_plan(job: Job) -> bytes:
    plan = build_plan(job)
    if job.stack.gpu is not None:
        in_child_process(_check, job, plan)
        log.info("the engine gives the original model's boxes on the test image")
    return plan


def _reason_to_rebuild(path: Path, job: Job, plugin: bool) -> Optional[str]:
    """An engine whose plugin failed to build stays valid, or a service would try again at every start."""
    stack = job.stack
    try:
        plan, (model, _, engine, _) = description.load(path)
        assert engine is not None
        same = {
            "export": engine.export_sha256 == job.described.sha256,
            "description or NMS rule": model == job.described.model,
            "precision": engine.precision == job.recipe.precision,
            "choice of --no-plugin": (engine.plugin_note != NO_PLUGIN_ASKED) == plugin,
            "TensorRT": (engine.library, engine.version) == (stack.library, stack.version),
            "GPU": engine.architecture == stack.architecture,
        }
        if not all(same.values()):
            return f"the {next(name for name in same if not same[name])} has changed"
        if stack.gpu is not None:
            in_child_process(_check, job._replace(recipe=job.recipe._replace(plugin=engine.plugin)), plan)
    except KilledError:
        raise  # a build would take more memory still
    except YoloEdgeError as error:
        return str(error)
    return None


def _plan_with_plugin(job: Job) -> Tuple[Optional[bytes], str]:
    """The plan, or why there is none."""
    try:
        return checked_plan(job._replace(recipe=job.recipe._replace(plugin=True))), ""
    except (KilledError, NoTacticError):
        raise  # without the plugin it would take as much memory, or lack the same kernel
    except YoloEdgeError as error:
        log.warning("going on without the plugin, so the runtime will launch the same kernels: %s", error)
        return None, str(error)


def _find_stack(precision: str) -> Stack:
    libraries = installed_libraries() or ["tensorrt"]
    tensorrt, name, architecture = load_tensorrt(libraries[0]), None, None
    try:
        gpu = Gpu()
    except NoGpuError as error:
        if "tensorrt_rtx" not in libraries:
            raise NoGpuError(f"TensorRT cannot build here: {error}; export with --onnx-only instead") from None
        log.warning("the engine will not be checked against the model: %s", error)
        tensorrt = load_tensorrt("tensorrt_rtx")
    else:
        name, architecture = gpu.name, gpu.architecture
        if precision == "int8" and not gpu.has_int8:
            raise NoInt8Error(
                f"{name} (sm_{architecture}) has no INT8 arithmetic; export the trained model without --int8, "
                "then run here: yolo-export MODEL.onnx --fp16"
            )
    takes_plugins = not tensorrt.is_rtx
    return Stack(tensorrt.library, tensorrt.title, tensorrt.version, tensorrt.major, takes_plugins, name, architecture)


def _pools_need_cudnn(job: Job) -> bool:
    tensorrt = load_tensorrt(job.stack.library)
    return pools_need_cudnn(tensorrt, Gpu(), job.export.read_bytes(), job.described.model, job.recipe)


def _compile(job: Job) -> bytes:
    tensorrt, gpu = load_tensorrt(job.stack.library), None if job.stack.gpu is None else Gpu()
    if gpu is not None:  # before the long build: this registers the plugin, and finds a missing nvcc
        load_library(gpu.architecture, tensorrt.major if job.recipe.plugin else None)
    content, described = description.load(job.export)
    if described.sha256 != job.described.sha256:
        raise YoloEdgeError(f"{job.export} changed during the build; run it again")
    return compile_plan(tensorrt, gpu, content, job.described.model, job.recipe)


def _check(job: Job, plan: bytes) -> None:
    model = job.described.model
    backend = TrtBackend(Gpu(), load_tensorrt(job.stack.library), plan, model, job.recipe.plugin)
    try:
        check_engine(backend, model, job.described.check, job.recipe.precision)
    finally:
        backend.close()
