"""Writing a trained model: its card and its weights."""

from pathlib import Path
from typing import Any

import safetensors.torch
import tomli_w
import torch
from torch import Tensor

from hdrbench.catalog.model_card import ModelCard
from hdrbench.catalog.registry import load_cards, read_card
from hdrbench.console import format_count
from hdrbench.errors import InputError
from hdrbench.files import write_file
from hdrbench.inference.user_code import get_entry_file, has_built_in_code, list_code_directories
from hdrbench.paths import get_home_subdirectory
from hdrbench.training.recipe import Recipe
from hdrbench.training.trainer import Trainer
from hdrbench.training.training_data import TrainingSet

_KEYS_OF_BASE_WEIGHTS = {"display_name", "default", "licence", "weights", "training"}


def get_card_path(name: str) -> Path:
    return get_home_subdirectory("cards") / f"{name}.toml"


def validate_output_paths(name: str, *, may_replace: bool) -> None:
    """Raise InputError unless the card and weights of the model `name` can be written without losing a file.

    Args:
        name: The id of the new model.
        may_replace: Whether the results of an earlier training of that id may be replaced.
    """
    card_path = get_card_path(name)
    weights_path = card_path.with_suffix(".safetensors")
    existing_card = load_cards(ModelCard).get(name)
    if existing_card and existing_card.path != card_path:
        raise InputError(f"there is already a model called {name}; pass --name")
    if not card_path.exists():
        if weights_path.exists():
            raise InputError(f"{weights_path} exists and belongs to no trained model; move it, or pass --name")
    elif not _is_trained_card(card_path, name):
        raise InputError(f"{card_path} exists and was not written by `hdrbench train`; move it, or pass --name")
    elif not may_replace:
        raise InputError(f"there is already a model called {name}; pass --name, or --restart to replace it")


def _is_trained_card(path: Path, name: str) -> bool:
    card = read_card(path)
    return isinstance(card, ModelCard) and card.training is not None and card.training.recipe.get("name") == name


def write_trained_model(trainer: Trainer, base_card: ModelCard, training_set: TrainingSet, *, replace: bool) -> None:
    """Write the best weights of a finished run and their card. Unless `replace` is set, existing files are kept."""
    card_path = get_card_path(trainer.recipe.name)
    weights_path = card_path.with_suffix(".safetensors")
    # The card comes first, because weights without a card are taken for the user's.
    if replace or not card_path.exists():
        write_file(card_path, tomli_w.dumps(_build_card(trainer, base_card, training_set, weights_path.name)))
    if replace or not weights_path.exists():
        write_file(weights_path, _serialize_weights(trainer.state.best, trainer.recipe))


def _serialize_weights(weights: dict[str, Tensor], recipe: Recipe) -> bytes:
    """Store matrices and kernels as `recipe.store_as`. Vectors are small, and variances can overflow float16."""
    dtype = getattr(torch, recipe.store_as)
    return safetensors.torch.save(
        {
            name: (tensor.to(dtype) if tensor.ndim > 1 and tensor.is_floating_point() else tensor).contiguous()
            for name, tensor in weights.items()
        }
    )


def _build_card(trainer: Trainer, base_card: ModelCard, training_set: TrainingSet, weights_name: str) -> dict[str, Any]:
    recipe = trainer.recipe
    scene_count = format_count(len(training_set.signatures), "scene")
    inherited = base_card.model_dump(mode="json", exclude_defaults=True, exclude=_KEYS_OF_BASE_WEIGHTS)
    return {
        "format": 1,
        "kind": "model",
        **inherited,
        "name": recipe.name,
        "description": recipe.description or f"{base_card.name.partition('.')[0]} trained on {training_set.name}",
        **_locate_code(base_card),
        "frames": base_card.frames,
        "scale": "own" if recipe.loss.fit_gain else base_card.scale,
        "parameters": sum(parameter.numel() for parameter in trainer.network.parameters()),
        "options": base_card.options | recipe.options,
        "run_options": {},
        "weights": {"file": weights_name},
        "training": {
            "note": f"trained with hdrbench for {trainer.state.step:,} steps on {scene_count} of {training_set.name}",
            "simulated": training_set.is_simulated,
            "fingerprint": training_set.fingerprint,
            "recipe": recipe.model_dump(mode="json", exclude_defaults=True),
            "scenes": training_set.signatures,
        },
    }


def _locate_code(card: ModelCard) -> dict[str, str]:
    """Return the keys with which a card in another directory imports the entry of `card`."""
    if entry_path := get_entry_file(card):
        return {"entry": f"{entry_path}:{card.entry.rpartition(':')[2]}"}
    if has_built_in_code(card) or not (directories := list_code_directories(card)):
        return {"entry": card.entry}
    return {"entry": card.entry, "code_directory": str(directories[0].resolve())}
