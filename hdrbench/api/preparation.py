"""`hdrbench.prepare`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hdrbench.api.arguments import to_list
from hdrbench.catalog.cards import Card, WeightsCard
from hdrbench.catalog.dataset_card import DatasetCard
from hdrbench.catalog.model_card import ModelCard
from hdrbench.catalog.registry import find_card
from hdrbench.errors import InputError
from hdrbench.files import PathLike


def prepare(
    name: str,
    source: PathLike | Sequence[PathLike] | None = None,
    as_name: str | None = None,
    *,
    like: str | None = None,
    jobs: int | None = None,
    **options: Any,
) -> Path:
    """Build a dataset or install a model's weights, as `hdrbench prepare` does.

    Args:
        name: A dataset, a model id, or the path of a card.
        source: Archives, directories or files to use in place of the card's downloads.
        as_name: The name of the prepared dataset; by default the card's.
        like: A dataset card whose `[preparation]` table replaces this card's.
        jobs: The number of worker processes; by default it depends on the size of the job.
        **options: Keys of the `[preparation]` table, such as `crop`, `seed` or `camera`.

    Returns:
        The directory of the dataset, or the path of the weights.

    Raises:
        InputError: The name, an option or a file is invalid, or a download failed.

    Example:
        >>> import hdrbench
        >>> directory = hdrbench.prepare("sample-single", crop=32, tone_mappers=["camera"])
        >>> len(list(directory.glob("test/LDR_in/*.png")))
        8
    """
    card = find_card(Card, name)
    paths = [Path(path).expanduser() for path in to_list(source)]
    if isinstance(card, DatasetCard):
        from hdrbench.data.preparation.pipeline import prepare_dataset

        base = find_card(DatasetCard, like).preparation if like else None
        return prepare_dataset(card, paths, as_name, options, jobs, base).directory
    if not isinstance(card, ModelCard | WeightsCard):
        raise InputError(f"{name} is a protocol, which needs no preparation")
    if options or as_name or like:
        raise InputError(f"{card.name} is a model: it takes --from, and no options of datasets")
    from hdrbench.catalog.weights_installation import install_weights

    return install_weights(card, paths, partial(_load_weights, card))


def _load_weights(card: ModelCard | WeightsCard, path: Path) -> object:
    if isinstance(card, WeightsCard):
        from hdrbench.training.perceptual_loss import load_vgg_features

        return load_vgg_features(path)
    from hdrbench.inference.loading import load_card

    return load_card(card, {}, path, "cpu")
