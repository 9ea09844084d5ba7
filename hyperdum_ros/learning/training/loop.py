"""The optimisation loop of a stage, which resumes where it stopped."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.optim import Optimizer
from tqdm import tqdm

from hyperdum_ros.errors import InputError
from hyperdum_ros.learning.training import checkpoints, process_group
from hyperdum_ros.learning.training.muon import Muon
from hyperdum_ros.learning.training.workers import drawn_in_order, on_device

CHECKPOINT_EVERY_S = 60
WARM_UP_STEPS = 60
DECAY_SHARE = 0.7  # the last share of the steps, over which the learning rate falls to zero
QUICK_RATE_FACTOR = 20
MAX_GRADIENT_NORM = 10.0

type Losses = Callable[[Any], dict[str, Tensor]]  # returns a batch's loss terms by name


@dataclass(frozen=True)
class Stage:
    steps: int
    rate: float  # the peak learning rate
    checkpoint: Path  # the file's stem is the stage's name
    mixed_precision: bool = False
    workers: int = 0  # the processes that draw its batches

    @property
    def name(self) -> str:
        return self.checkpoint.stem

    def run(
        self,
        model: nn.Module,
        losses: Losses,
        quick: Sequence[nn.Parameter] = (),
        draw: Callable[[Generator], Mapping[str, Tensor]] | None = None,
    ) -> None:
        """Minimise the sum of the loss terms over the model's trainable parameters.

        `quick` parameters have far to go from their initial values, and get a higher learning rate. `losses` gets
        each batch that `draw` makes, on the model's device. Without `draw`, it gets the generator to draw its own.
        """
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        device = parameters[0].device
        peak_rates = self._optimisers(parameters, quick)
        state: list[checkpoints.Stateful] = [model, *peak_rates]
        steps_done = self._resume(state, device)

        saved_at_s = time.monotonic()
        averages: dict[str, float] = {}
        progress = self._progress_bar(steps_done)
        for step, batch in zip(progress, self._batches(draw, steps_done, device), strict=True):
            # bfloat16 has float32's range, so the gradients need no scaling.
            with torch.autocast(device.type, torch.bfloat16, self.mixed_precision):
                terms = losses(batch)
            model.zero_grad()
            torch.stack(list(terms.values())).sum().backward()
            process_group.average([parameter.grad for parameter in parameters if parameter.grad is not None])
            nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM, error_if_nonfinite=True)
            for optimiser, peak_rate in peak_rates.items():
                optimiser.param_groups[0]["lr"] = peak_rate * self._schedule(step)
                optimiser.step()

            averages = _moving_averages(averages, terms)
            progress.set_postfix(averages, refresh=False)
            is_last_step = step + 1 == self.steps
            if is_last_step:
                process_group.average_batch_norms(model)
            is_save_due = is_last_step or time.monotonic() - saved_at_s > CHECKPOINT_EVERY_S
            if is_save_due and process_group.is_leader():
                checkpoints.save(self.checkpoint, step + 1, state)
                saved_at_s = time.monotonic()

    def _optimisers(self, parameters: list[nn.Parameter], quick: Sequence[nn.Parameter]) -> dict[Optimizer, float]:
        """Return each optimiser with its peak rate: Muon for spatial kernels, Adam for `quick`, AdamW for the rest."""
        kernels = [parameter for parameter in parameters if parameter.dim() == 4 and parameter.shape[2] > 1]
        assigned = {id(parameter) for parameter in (*kernels, *quick)}
        rest = [parameter for parameter in parameters if id(parameter) not in assigned]
        peak_rates = {
            Muon(kernels, self.rate): self.rate,
            torch.optim.AdamW(rest, self.rate, fused=True): self.rate,
        }
        if quick:
            peak_rates[torch.optim.Adam(quick)] = QUICK_RATE_FACTOR * self.rate
        return peak_rates

    def _resume(self, state: Sequence[checkpoints.Stateful], device: torch.device) -> int:
        steps_done = checkpoints.resume(self.checkpoint, state)
        if not process_group.all_equal(steps_done, device):
            raise InputError(f"Not every process finds the same {self.checkpoint}. Put --out on a disk that all share.")
        return steps_done

    def _progress_bar(self, steps_done: int) -> tqdm:
        return tqdm(
            range(steps_done, self.steps),
            desc=self.name,
            total=self.steps,
            initial=steps_done,
            unit="step",
            mininterval=2,
            disable=not process_group.is_leader(),
        )

    def _batches(
        self, draw: Callable[[Generator], Mapping[str, Tensor]] | None, steps_done: int, device: torch.device
    ) -> Iterator[Any]:
        steps = range(steps_done, self.steps)
        if draw is None:
            return map(self._batch_rng, steps)
        drawn = drawn_in_order(lambda step: draw(self._batch_rng(step)), steps, min(self.workers, len(steps)))
        return (on_device(batch, device) for batch in drawn)

    def _batch_rng(self, step: int) -> Generator:
        """Seed a batch by its stage, step and process, so that a resumed run ends where an unbroken one would."""
        batch_number = step * process_group.size() + process_group.rank()
        return np.random.default_rng([batch_number, *self.name.encode()])

    def _schedule(self, step: int) -> float:
        """Return the share of the peak rate: a linear warm-up, a plateau, and a linear decay."""
        warm_up = (step + 1) / WARM_UP_STEPS
        decay = (1 - step / self.steps) / DECAY_SHARE
        return min(warm_up, 1, decay)


def _moving_averages(averages: Mapping[str, float], terms: Mapping[str, Tensor]) -> dict[str, float]:
    """Return the loss terms' exponential moving averages after one more step, for the progress bar."""
    values = dict(zip(terms, torch.stack(list(terms.values())).tolist(), strict=True))
    return {name: 0.99 * averages.get(name, value) + 0.01 * value for name, value in values.items()}
