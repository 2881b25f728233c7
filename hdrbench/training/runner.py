"""`train`: from a recipe to weights and a card that `run` accepts."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from hdrbench.catalog.model_card import ModelCard
from hdrbench.catalog.registry import find_card
from hdrbench.console import format_count, print_message, track_progress
from hdrbench.data.frame_alignment import align_frames
from hdrbench.errors import InputError
from hdrbench.files import compute_digest
from hdrbench.inference.devices import choose_device
from hdrbench.inference.loading import build_network
from hdrbench.inference.model import Alignment
from hdrbench.paths import get_home_subdirectory
from hdrbench.training.array_cache import open_array_cache
from hdrbench.training.curves import write_curves
from hdrbench.training.examples import InputFormat
from hdrbench.training.losses import Objective
from hdrbench.training.model_card import get_card_path, validate_output_paths, write_trained_model
from hdrbench.training.perceptual_loss import load_perceptual_loss
from hdrbench.training.recipe import Recipe
from hdrbench.training.trainer import Trainer
from hdrbench.training.training_data import TrainingSet, open_prepared_set, open_stream
from hdrbench.training.validation import compute_validation_score
from hdrbench.zoo.network import Network

_CHECKPOINT_FILE = "checkpoint.pt"
_UNFINISHED_MARKER_FILE = ".unfinished"  # exists from a run's first step until its model is written


def train_model(
    recipe: Recipe,
    device: str | None = None,
    *,
    restart: bool = False,
    source_paths: Sequence[Path] = (),
    worker_count: int = 0,
) -> Path:
    """Train a network, or continue from its last checkpoint. Repeating a finished run changes no file.

    Args:
        recipe: The network, data and settings.
        device: A torch device. The default is CUDA if it is available.
        restart: Ignore the checkpoint, and replace the model that an earlier run of this name wrote.
        source_paths: Directories or archives that hold a stream's HDR images, instead of the card's downloads.
        worker_count: The number of processes that simulate a stream. It does not affect the result.

    Returns:
        The path of the new model card.

    Raises:
        InputError: The recipe, its model or its data cannot be used, or an output file belongs to the user.
        DivergedError: The loss became NaN or infinite.
    """
    if source_paths and not recipe.stream:
        raise InputError(f"--from needs a recipe with a [stream] table, and {recipe.name} trains on a prepared set")
    card, device = find_card(ModelCard, recipe.model), choose_device(device)
    run_directory = get_home_subdirectory("training") / recipe.name
    checkpoint_path = run_directory / _CHECKPOINT_FILE
    validate_output_paths(recipe.name, may_replace=restart or checkpoint_path.exists())
    objective = _build_objective(recipe, device)
    network, align = _build_network(card, recipe)
    input_format = InputFormat(card.frames, (align_frames,) if align == "flow" else ())

    with _lock_run(run_directory), open_array_cache(run_directory / ".cache") as cache:
        if recipe.stream:
            training_set = open_stream(
                recipe,
                recipe.stream,
                input_format,
                cache,
                source_paths=source_paths,
                worker_count=worker_count,
                pin_memory=device.startswith("cuda"),
            )
        else:
            training_set = open_prepared_set(recipe, input_format, cache)
        trainer = Trainer(
            recipe,
            network.to(device),
            training_set.batches,
            objective,
            lambda network: compute_validation_score(network, card, align, training_set.load_validation_scenes()),
            checkpoint_path,
            identity=compute_digest(recipe.model_dump(exclude={"description"}), training_set.fingerprint),
        )
        if not restart:
            trainer.load_checkpoint()
        _complete_run(trainer, card, training_set, run_directory)
    return get_card_path(recipe.name)


def _lock_run(run_directory: Path) -> AbstractContextManager[object]:
    run_directory.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(run_directory / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"{run_directory.name} is being trained by another process") from None


def _build_objective(recipe: Recipe, device: str) -> Objective:
    needs_vgg = "perceptual" in recipe.loss.terms
    return Objective(recipe.loss, load_perceptual_loss(recipe.loss).to(device) if needs_vgg else None)


def _build_network(card: ModelCard, recipe: Recipe) -> tuple[Network, Alignment]:
    """Return the untrained network, and the alignment that its options request."""
    options = card.options | recipe.options
    options.pop("tile", None)
    align: Alignment = options.pop("align") if options.get("align") in ("flow", "none") else "none"
    torch.manual_seed(recipe.seed)
    network = build_network(card, options)
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise InputError(f"{card.name} has no trainable parameters")
    if network.external_step:
        raise InputError(f"{card.name} needs {network.external_step} of complete frames, and cannot train on patches")
    if network.supports_fast_kernels:
        network.to(memory_format=torch.channels_last)
    if recipe.start == "simple":
        network.initialize_weights()
    return network, align


def _complete_run(trainer: Trainer, card: ModelCard, training_set: TrainingSet, run_directory: Path) -> None:
    """Run the remaining steps and write the model."""
    name, marker_path = trainer.recipe.name, run_directory / _UNFINISHED_MARKER_FILE
    scene_count = format_count(training_set.training_count, "scene")
    print_message(f"{name}: training on {scene_count}, from step {trainer.state.step}")
    if trainer.progress < 1:
        marker_path.touch()
    remaining_steps = trainer.max_steps - trainer.state.step
    for state in track_progress(trainer.run_steps(), name, remaining_steps if math.isfinite(remaining_steps) else None):
        if state.curve and (point := state.curve[-1])["step"] == state.step:
            print_message(
                f"step {state.step} ({trainer.progress:.0%}): loss {point['loss']:.5f}, {point['psnr_mu']:.2f} dB"
            )
            write_curves(run_directory, state.curve)
    write_curves(run_directory, trainer.state.curve)
    if not trainer.state.best:
        raise InputError(f"{name}: the budget ran out before any usable weights; raise it and pass --restart")
    validate_output_paths(name, may_replace=True)
    write_trained_model(trainer, card, training_set, replace=marker_path.exists())
    marker_path.unlink(missing_ok=True)
