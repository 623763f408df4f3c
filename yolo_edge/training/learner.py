"""One step of learning: the loss, AdamW on its schedule, and the moving average of the weights."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from yolo_edge.export.learning import as_input, rate_factor
from yolo_edge.model.heads.anchor_based import AnchorHead
from yolo_edge.model.spec import Model
from yolo_edge.training.batches import Batch
from yolo_edge.training.loss import detection_loss
from yolo_edge.training.machine import Machine
from yolo_edge.training.recipe import Recipe
from yolo_edge.training.regularizers import adversarial

_WEIGHT_DECAY = 0.05
_LARGEST_GRADIENT = 10
_SLOWEST_AVERAGE = 0.9999


class Learner:
    def __init__(
        self, module: nn.Module, model: Model, recipe: Recipe, peak_rate: float, steps: int, machine: Machine
    ) -> None:
        self.module = module.to(machine.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._heads, self._recipe, self._machine = cast(Sequence[AnchorHead], model.heads), recipe, machine
        self._peak_rate, self._steps, self._steps_done = peak_rate, steps, 0
        self.half_type = machine.half_type(recipe.mixed_precision)
        self._scaler = torch.amp.GradScaler(machine.device.type, enabled=self.half_type == torch.float16)
        self._learnt = [weight for weight in module.parameters() if weight.requires_grad]
        kernels, others = ([weight for weight in self._learnt if (weight.ndim > 1) == wide] for wide in (True, False))
        groups = [{"params": kernels, "weight_decay": _WEIGHT_DECAY}, {"params": others, "weight_decay": 0}]
        self._optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        self._tensors = [tensor.data for tensor in (*module.parameters(), *module.buffers())]
        self.average = [tensor.clone() for tensor in self._tensors]
        self._shared = DistributedDataParallel(module) if machine.processes > 1 else module
        self._start_training()

    def step(self, batch: Batch) -> Tensor:
        """Returns the parts of the loss, as the mean over all processes."""
        images = as_input(batch.pixels, self._machine.device)
        targets = [own.to(self._machine.device) for own in batch.targets]

        def parts_of(module: nn.Module, images: Tensor) -> Tensor:
            with torch.autocast(images.device.type, self.half_type, enabled=self.half_type is not None):
                outputs = module(images)
            return detection_loss(outputs, targets, self._heads, self._recipe.label_smoothing)

        if torch.rand(()) < self._recipe.adversarial:
            images = adversarial(images, lambda probe: self._scaler.scale(parts_of(self.module, probe).sum()))
        parts = parts_of(self._shared, images)
        self._descend(parts.sum())
        self._steps_done += 1
        # The average spans about the last tenth of the steps so far, however long the run is.
        decay = min(self._steps_done / (self._steps_done + 9), _SLOWEST_AVERAGE)
        torch._foreach_lerp_(self.average, self._tensors, 1 - decay)
        return self._machine.mean(parts.detach())

    def _descend(self, loss: Tensor) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = self._peak_rate * rate_factor(self._steps_done, self._steps)
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self._learnt, _LARGEST_GRADIENT, foreach=True)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()

    def _start_training(self) -> None:
        """A frozen normalisation keeps its statistics too."""
        for layer in self.module.train().modules():
            if isinstance(layer, nn.BatchNorm2d) and not layer.weight.requires_grad:
                layer.eval()

    def use(self, weights: Sequence[Tensor]) -> None:
        for tensor, values in zip(self._tensors, weights, strict=True):
            tensor.copy_(values)

    @contextlib.contextmanager
    def averaged(self) -> Iterator[nn.Module]:
        """The module as it would be exported now."""
        own = [tensor.clone() for tensor in self._tensors]
        self.use(self.average)
        yield self.module.eval()
        self.use(own)
        self._start_training()

    def state(self) -> dict[str, Any]:
        return {
            "steps_done": self._steps_done,
            "weights": self._tensors,
            "average": self.average,
            "optimizer": self._optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._steps_done = state["steps_done"]
        self.use(state["weights"])
        self.average = [values.to(self._machine.device) for values in state["average"]]
        self._optimizer.load_state_dict(state["optimizer"])
        self._scaler.load_state_dict(state["scaler"])
