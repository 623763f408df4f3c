"""Where a run computes: the device, its precision, and the other processes that torchrun started."""

import contextlib
import datetime
import logging
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, distributed

from yolo_edge.export.learning import best_device

_LONGEST_WAIT = datetime.timedelta(hours=12)  # for the first process, while it labels footage or validates
_MOST_WORKERS = 8


class Machine(NamedTuple):
    device: torch.device
    rank: int = 0
    processes: int = 1

    @property
    def is_first(self) -> bool:
        """Only the first process writes files and messages."""
        return self.rank == 0

    @property
    def loader_workers(self) -> int:
        """On a CPU, the network has a better use for every core."""
        cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return min(cores, _MOST_WORKERS) if self.device.type == "cuda" else 0

    def half_type(self, wanted: bool | None) -> torch.dtype | None:
        """The 16-bit type for mixed precision, if any. A CPU without bfloat16 arithmetic is far slower in it."""
        if wanted is False:
            return None
        if self.device.type == "cuda":
            return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
        return torch.bfloat16 if wanted or torch.cpu._is_avx512_bf16_supported() else None

    def from_first[Result](self, make: Callable[[], Result]) -> Result:
        """Every process gets what the first one makes."""
        made = [make() if self.is_first else None]
        if self.processes > 1:
            distributed.broadcast_object_list(made, 0)
        return made[0]  # type: ignore[return-value]

    def mean(self, tensor: Tensor) -> Tensor:
        if self.processes > 1:
            distributed.all_reduce(tensor)
        return tensor / self.processes


@contextlib.contextmanager
def joined() -> Iterator[Machine]:
    """With repeatable kernels, and leaving the caller's random numbers as they were."""
    device = best_device(int(os.environ.get("LOCAL_RANK", 0)))
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True))
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            yield Machine(device)
            return
        if not distributed.is_initialized():
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_LONGEST_WAIT)
            stack.callback(distributed.destroy_process_group)
        machine = Machine(device, distributed.get_rank(), distributed.get_world_size())
        if not machine.is_first:
            log = logging.getLogger("yolo_edge")
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.ERROR)
        yield machine
