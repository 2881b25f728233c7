"""Scores quoted from papers, which are shown with the measured rows but never ranked."""

import csv
from dataclasses import dataclass

from hdrbench.catalog.registry import get_packaged_directory
from hdrbench.scoring.metric_registry import METRICS


@dataclass(frozen=True)
class PublishedResult:
    """A row of a paper's table."""

    method: str
    """The method's name in the paper."""
    model: str
    """The id of the same method in hdrbench, without a tag."""
    source: str
    values: dict[str, float]


def load_published_results(dataset_card: str, protocol_name: str) -> list[PublishedResult]:
    """Return the rows of `baselines/published.csv` for one dataset card and protocol."""
    with (get_packaged_directory("baselines") / "published.csv").open(newline="", encoding="utf-8") as file:
        return [
            PublishedResult(
                row["method"], row["model"], row["source"], {key: float(row[key]) for key in METRICS if row.get(key)}
            )
            for row in csv.DictReader(file)
            if (row["dataset"], row["protocol"]) == (dataset_card, protocol_name)
        ]
