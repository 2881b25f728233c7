"""Named groups of models that rebuild a paper's comparison table."""

from collections.abc import Mapping

from hdrbench.catalog.model_card import ModelCard
from hdrbench.catalog.registry import load_cards

MODEL_GROUPS: Mapping[str, tuple[str, ...]] = {
    "hdrformer-table": ("meo", "rtmo", "hdrcnn", "expandnet", "singlehdr", "fhdr", "kunet-mask", "hdrformer"),
    "hdt-hdr-table": (
        "sen2012",
        "hu2013",
        "kalantari2017",
        "deephdr",
        "ahdrnet",
        "nhdrrnet",
        "hdr-gan",
        "swinir",
        "hdr-transformer",
        "hdt-hdr",
    ),
}
"""The untagged model ids of each table's rows, in the paper's order."""


def find_group_cards(group: str) -> list[ModelCard]:
    """Return the cards of a group's methods, whether or not their weights are available.

    Args:
        group: A key of `MODEL_GROUPS`.

    Returns:
        The cards in table order. A method contributes every card named `METHOD` or `METHOD.TAG`, including those
        that `hdrbench train` wrote.
    """
    cards = load_cards(ModelCard).values()
    return [card for method in MODEL_GROUPS[group] for card in cards if card.name.partition(".")[0] == method]
