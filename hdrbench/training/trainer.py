"""The training loop and its checkpoint."""

import io
import math
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hdrbench.errors import InputError
from hdrbench.files import write_file
from hdrbench.inference.tiling import pad_to_multiple, use_cuda_precision
from hdrbench.training.batch import Batch, BatchSource
from hdrbench.training.curves import CurvePoint
from hdrbench.training.losses import Objective
from hdrbench.training.optimizers import Optimizer
from hdrbench.training.recipe import Recipe
from hdrbench.zoo.kernels import use_fast_kernels
from hdrbench.zoo.network import Network

CHECKPOINT_FORMAT = 1
CHECKPOINT_INTERVAL_SECONDS = 30


class DivergedError(RuntimeError):
    """The loss or its gradients are no longer finite."""


@dataclass
class TrainingState:
    """The progress of a run. Checkpoints store these field names."""

    step: int = 0
    seconds: float = 0
    losses: list[float] = field(default_factory=list)
    """The losses since the last validation."""
    curve: list[CurvePoint] = field(default_factory=list)
    best_score: float = -math.inf
    best: dict[str, Tensor] = field(default_factory=dict)
    """The weights that reached `best_score`."""


@dataclass
class Trainer:
    """Trains `network`, on its own device, until the budget of `recipe` is spent."""

    recipe: Recipe
    network: Network
    batches: BatchSource
    objective: Objective
    validate: Callable[[Network], float]
    """Returns a score, of which higher is better."""
    checkpoint_path: Path
    identity: str
    """A digest of the recipe and the data, which a checkpoint must match."""
    state: TrainingState = field(default_factory=TrainingState)

    def __post_init__(self) -> None:
        self._optimizer = Optimizer(self.network, self.recipe.optimiser)
        if (staged_steps := self.recipe.bypass_steps + self.recipe.shallow_steps) >= self.max_steps:
            raise InputError(
                f"bypass_steps and shallow_steps ({staged_steps}) must be below the budget ({self.max_steps} steps), "
                "or some blocks are never trained"
            )

    @property
    def max_steps(self) -> float:
        """The budget in steps; infinite if it is given only in minutes."""
        budget = self.recipe.budget
        epoch_steps = math.ceil(budget.epochs * self.batches.steps_per_epoch) if budget.epochs else math.inf
        return min(budget.steps or math.inf, epoch_steps)

    @property
    def progress(self) -> float:
        """The fraction of the budget that is spent."""
        max_seconds = 60 * (self.recipe.budget.minutes or math.inf)
        return min(1, max(self.state.step / self.max_steps, self.state.seconds / max_seconds))

    def load_checkpoint(self) -> None:
        """Restore the last checkpoint, if there is one. Raises InputError if it is corrupt or from another run."""
        path = self.checkpoint_path
        if not path.exists():
            return
        try:
            checkpoint = torch.load(path, "cpu", weights_only=True)
            is_compatible = (checkpoint["format"], checkpoint["identity"]) == (CHECKPOINT_FORMAT, self.identity)
        except RuntimeError, pickle.UnpicklingError, EOFError, OSError, ValueError, LookupError, TypeError:
            raise InputError(f"{path} is corrupt; pass --restart to train from the start") from None
        if not is_compatible:
            raise InputError(f"{path} is of another recipe or data; pass --name, or --restart to replace it")
        try:
            self.network.load_state_dict(checkpoint["network"])
        except RuntimeError:
            raise InputError(f"{path} does not fit the network's current layers; pass --name or --restart") from None
        self._optimizer.load_state_dict(checkpoint["optimiser"])
        self.state = TrainingState(**checkpoint["state"])

    def save_checkpoint(self) -> None:
        checkpoint = {
            "format": CHECKPOINT_FORMAT,
            "identity": self.identity,
            "state": vars(self.state),
            "network": self.network.state_dict(),
            "optimiser": self._optimizer.state_dict(),
        }
        buffer = io.BytesIO()
        torch.save(checkpoint, buffer)
        write_file(self.checkpoint_path, buffer.getvalue())

    def run_steps(self) -> Iterator[TrainingState]:
        """Train, validate and save checkpoints, yielding after each step. Raises DivergedError."""
        validation = self.recipe.validation
        validation_interval = validation.every_steps or validation.every_epochs * self.batches.steps_per_epoch
        last_save_time = time.monotonic()
        with closing(self.batches.iterate_batches(self.state.step)) as batches:
            while self.progress < 1:
                start_time = time.monotonic()
                with use_cuda_precision("tf32"), use_fast_kernels(self.network):
                    self._run_step(next(batches))
                self.state.seconds += time.monotonic() - start_time
                should_validate = self.state.step % validation_interval == 0 or self.progress == 1
                if should_validate:
                    self._run_validation()
                if should_validate or time.monotonic() - last_save_time > CHECKPOINT_INTERVAL_SECONDS:
                    self.save_checkpoint()
                    last_save_time = time.monotonic()
                yield self.state

    def _get_block_limit(self, step: int) -> int | None:
        """Return how many blocks of each stack `step` trains. None means all."""
        if step < self.recipe.bypass_steps:
            return 0
        return 1 if step < self.recipe.bypass_steps + self.recipe.shallow_steps else None

    def _run_step(self, batch: Batch) -> None:
        step = self.state.step
        # Dropout draws from the global generator, whose state must not depend on where the run was resumed.
        torch.manual_seed(int(np.random.SeedSequence([self.recipe.seed, step]).generate_state(1)[0]))
        self.network.train().limit_blocks(self._get_block_limit(step))
        batch = batch.to(next(self.network.parameters()).device)
        if not self.network.supports_fast_kernels:
            batch = batch._replace(frames=batch.frames.contiguous())
        loss = self._compute_loss(batch)
        loss.backward()
        loss_value = loss.item()
        rate_factor = self.recipe.schedule.compute_rate_factor(step, self.progress)
        if not (math.isfinite(loss_value) and self._optimizer.step(rate_factor)):
            has_checkpoint = self.checkpoint_path.exists()
            outcome = f"the last checkpoint stays at {self.checkpoint_path}" if has_checkpoint else "nothing was saved"
            raise DivergedError(f"the loss became NaN or infinite at step {step + 1}; {outcome}. Lower optimiser.rate")
        self.state.step += 1
        self.state.losses.append(loss_value)

    def _compute_loss(self, batch: Batch) -> Tensor:
        with torch.autocast(batch.frames.device.type, torch.bfloat16, self.recipe.bfloat16):
            frames = pad_to_multiple(
                self.network.preprocess(batch.frames), self.network.multiple, self.network.minimum_side
            )
            stages = self.network.forward_stages(frames, batch.times)
        height, width = batch.truth.shape[2:]
        return self.objective([stage[..., :height, :width] for stage in stages], batch)

    def _run_validation(self) -> None:
        state = self.state
        score = self.validate(self.network.eval())
        mean_loss = sum(state.losses) / len(state.losses)
        state.curve.append(CurvePoint(step=state.step, seconds=state.seconds, loss=mean_loss, psnr_mu=score))
        state.losses.clear()
        has_trained_all_blocks = self._get_block_limit(state.step - 1) is None
        if score > state.best_score and has_trained_all_blocks:
            state.best_score = score
            weights = self.network.get_source_module().state_dict()
            state.best = {name: tensor.detach().cpu().clone() for name, tensor in weights.items()}
