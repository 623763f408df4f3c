"""Opening a checkpoint without running anything in it.

PyTorch's restricted unpickler does the reading, with a stand-in for every class and function that a file names.
"""

import pickle
import re
import warnings
from pathlib import Path
from typing import Any

import torch

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.text_files import printable
from yolo_edge.export.readers.pytorch import containers, limits
from yolo_edge.export.readers.pytorch.stand_ins import stand_ins

_RUNS_CODE = re.compile(r"(os|posix|nt|sys|subprocess)\.|(builtins|__builtin__)\.(eval|exec|__import__|open)$")
_ALLOCATES = "builtins.bytearray"  # PyTorch allows it, with any length


def load_checkpoint(path: Path) -> Any:
    whole = False
    try:
        source, names, whole = containers.scan(path)
        if dangerous := sorted(printable(name) for name in names if _RUNS_CODE.match(name) or name == _ALLOCATES):
            raise YoloEdgeError(f"{path} asks to run {dangerous[0]}, which no model needs; do not trust this file")
        with torch.serialization.safe_globals([*stand_ins(names), containers.module_class]), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            loaded = torch.load(source, map_location="cpu", weights_only=True)
        limits.check_tensors(path, loaded)
        return loaded
    except (YoloEdgeError, OSError):
        raise
    except Exception as error:  # a damaged pickle can fail in any way
        reason = printable(str(error).split("WeightsUnpickler error:")[-1].strip().partition("\n")[0][:150])
        if whole or isinstance(error, pickle.UnpicklingError):  # the scan has read the pickle to its end
            raise YoloEdgeError(
                f"{path} has a pickle with more than plain data in it ({reason}); "
                "save the model alone with torch.save's defaults, or export it to ONNX and run yolo-export THEIRS.onnx"
            ) from None
        raise YoloEdgeError(f"{path} is damaged or cut short ({reason}); copy or download it again") from None
