"""Expanding the values of `--models` and `--predictions` into the model sources of a run."""

import glob
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from hdrbench.catalog.model_card import ModelCard
from hdrbench.catalog.model_groups import MODEL_GROUPS, find_group_cards
from hdrbench.catalog.registry import load_cards
from hdrbench.catalog.weights import format_weights_instructions, has_weights
from hdrbench.console import print_message
from hdrbench.errors import InputError
from hdrbench.files import PathLike, get_natural_sort_key, is_system_entry
from hdrbench.inference.loading import parse_model_id
from hdrbench.inference.model_sources import (
    ModelSource,
    format_model_id,
    resolve_model_id,
    resolve_prediction_directory,
)
from hdrbench.inference.object_sources import resolve_model_object

REFERENCE_MODEL_ID = "input"
_CHECKPOINT_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".tar", ".pkl", ".bin", ".npz", ".npy", ".index")
_MODEL_FILE_SUFFIXES = (".toml", ".onnx")


def resolve_models(models: Iterable[object], predictions: Mapping[str, PathLike]) -> list[ModelSource]:
    """Return the sources of a run, of which `input` is always the first.

    Args:
        models: Values that `expand_model_id` or `resolve_model` takes.
        predictions: The directory of prediction files for each row name.

    Raises:
        InputError: A value cannot be resolved, or two different models have one name.
    """
    expanded_models: list[object] = [REFERENCE_MODEL_ID]
    for model in models:
        expanded_models += expand_model_id(str(model)) if isinstance(model, str | Path) else [model]
    sources = [resolve_model(model) for model in expanded_models]
    sources += [resolve_prediction_directory(name, directory) for name, directory in predictions.items()]
    sources_by_name: dict[str, ModelSource] = {}
    for source in sources:
        if sources_by_name.setdefault(source.name, source).key != source.key:
            raise InputError(f"two different models are both called {source.name!r}; rename one")
    return list(sources_by_name.values())


def resolve_model(model: object) -> ModelSource:
    """Resolve one id, path or Python object, without loading it. Raises InputError if it is invalid."""
    if isinstance(model, ModelSource):
        return model
    return resolve_model_id(str(model)) if isinstance(model, str | Path) else resolve_model_object(model)


def expand_model_id(model_id: str) -> list[str]:
    """Return the ids that one value of `--models` stands for.

    "all" and the name of a group give the models whose weights are installed, and print how to get the others. A
    glob pattern of cards or ONNX files, and a `weights` option that is a directory or a pattern, give one id per file.
    """
    if model_id == "all":
        return list(_select_installed(card for card in load_cards(ModelCard).values() if not card.only_when_named))
    if model_id in MODEL_GROUPS:
        return list(_select_installed(find_group_cards(model_id)))
    if ":weights=" in model_id:
        return _expand_weights_option(model_id)
    if model_id.lower().endswith(_MODEL_FILE_SUFFIXES) and _is_pattern(model_id):
        return _match_pattern(model_id)
    return [model_id]


def _select_installed(cards: Iterable[ModelCard]) -> Iterator[str]:
    for card in cards:
        if has_weights(card):
            yield card.name
        else:
            print_message(f"{card.name} is left out; for its weights: {format_weights_instructions(card)}")


def _expand_weights_option(model_id: str) -> list[str]:
    card, options = parse_model_id(model_id)
    weights = str(options.get("weights", ""))
    directory = Path(weights).expanduser()
    takes_directory = card.weights is not None and (
        card.weights.has_several_files or (card.weights.file and (card.path.parent / card.weights.file).is_dir())
    )
    if _is_pattern(weights):
        checkpoints = _match_pattern(weights)
    elif weights and directory.is_dir() and not takes_directory:
        checkpoints = _list_checkpoints(directory, card)
    else:
        return [model_id]
    base_id = model_id.rsplit(":", len(options))[0]
    return [format_model_id(base_id, options | {"weights": checkpoint}) for checkpoint in checkpoints]


def _list_checkpoints(directory: Path, card: ModelCard) -> list[str]:
    own_suffix = Path(card.weights.file).suffix.lower() if card.weights else ""
    suffixes = (*_CHECKPOINT_SUFFIXES, own_suffix) if own_suffix else _CHECKPOINT_SUFFIXES
    paths = [path for path in directory.iterdir() if path.is_file() and not is_system_entry(path)]
    checkpoints = [str(path) for path in paths if path.suffix.lower() in suffixes]
    if not checkpoints:
        raise InputError(f"{directory} has no file that ends in {', '.join(suffixes)}; give a glob pattern instead")
    return sorted(checkpoints, key=get_natural_sort_key)


def _is_pattern(text: str) -> bool:
    return any(character in text for character in "*?[") and not Path(text).expanduser().exists()


def _match_pattern(pattern: str) -> list[str]:
    matches = glob.glob(str(Path(pattern).expanduser()), recursive=True)  # noqa: PTH207 - it may be absolute
    if not matches:
        raise InputError(f"{pattern}: no file matches this pattern")
    return sorted(matches, key=get_natural_sort_key)
