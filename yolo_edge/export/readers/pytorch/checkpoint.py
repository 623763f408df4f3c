"""Opening a checkpoint without running anything in it.

Its pickle is first read as inert records. Tensors and layers are made from those afterwards.
"""

import pickle
from pathlib import Path
from typing import Any

from yolo_edge.base.errors import YoloEdgeError
from yolo_edge.base.text_files import printable
from yolo_edge.export.readers.pytorch.containers import read_container
from yolo_edge.export.readers.pytorch.rebuilding import Rebuilder


def load_checkpoint(path: Path) -> Any:
    contents = None
    try:
        contents = read_container(path)
        return Rebuilder(path, contents.values).rebuilt(contents.saved)
    except (YoloEdgeError, OSError):
        raise
    except Exception as error:  # a damaged pickle can fail in any way
        reason = printable(str(error).strip().partition("\n")[0][:150])
        if contents is not None or isinstance(error, pickle.UnpicklingError):  # the pickle was read to its end
            raise YoloEdgeError(
                f"{path} has a pickle with more than plain data in it ({reason}); "
                "save the model alone with torch.save's defaults, or export it to ONNX and run yolo-export THEIRS.onnx"
            ) from None
        raise YoloEdgeError(f"{path} is damaged or cut short ({reason}); copy or download it again") from None
