"""`hdrbench list`."""

from collections.abc import Sequence

from hdrbench.console import escape_unprintable

_FRAME_LABELS = {1: "1 frame", 3: "3 frames", "bracket": "2+ frames", "any": "any"}


def list_catalog() -> None:
    """Show the datasets, models, protocols and recipes, and which of them are installed."""
    from hdrbench.catalog.dataset_card import DatasetCard
    from hdrbench.catalog.model_card import ModelCard
    from hdrbench.catalog.protocol_card import ProtocolCard
    from hdrbench.catalog.registry import list_built_in_recipes, load_cards
    from hdrbench.catalog.weights import has_weights
    from hdrbench.paths import get_home_directory, list_prepared_datasets

    prepared_names = list_prepared_datasets()
    descriptions = {name: card.description for name, card in load_cards(DatasetCard).items()}
    descriptions |= {name: "your own" for name in prepared_names if name not in descriptions}
    dataset_rows = [(name, "prepared" if name in prepared_names else "-", text) for name, text in descriptions.items()]
    _print_section("Datasets", dataset_rows)

    model_rows = []
    for name, card in sorted(load_cards(ModelCard).items()):
        frames = _FRAME_LABELS[card.frames] if card.path.name else ""  # a plug-in declares them only once imported
        model_rows.append((name, "ready" if has_weights(card) else "no weights", frames, card.description))
    _print_section("Models", model_rows)
    _print_section("Protocols", [(name, card.description) for name, card in load_cards(ProtocolCard).items()])
    _print_section("Recipes", [[", ".join(list_built_in_recipes())]])
    print(f"HDRBENCH_HOME: {get_home_directory()}\n`hdrbench prepare NAME` installs a dataset or a model's weights.")


def _print_section(title: str, rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(title)
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(escape_unprintable("  " + "  ".join(cells).rstrip()))
    print()
