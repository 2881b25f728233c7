"""The choice of the scenes of a model that reports show and that the prediction cache keeps."""

import heapq
from collections.abc import Mapping

from hdrbench.catalog.protocol_card import ProtocolCard
from hdrbench.results.schema import SceneResult
from hdrbench.scoring.metric_registry import METRICS

NOTABLE_SCENE_COUNT_WITHOUT_TRUTH = 16


def select_notable_scenes(results: Mapping[str, SceneResult], protocol: ProtocolCard | None) -> dict[str, str]:
    """Select the scenes of one model that the viewer always shows.

    Returns:
        A label for each scene: "worst", "second worst" and "best" by the protocol's first metric, in that order.
        Without a protocol, the first scenes with empty labels.
    """
    if protocol is None:
        return dict.fromkeys(list(results)[:NOTABLE_SCENE_COUNT_WITHOUT_TRUTH], "")
    key = protocol.metrics[0]
    merits = [
        (METRICS[key].sign * result.values[key], scene) for scene, result in results.items() if key in result.values
    ]
    labels = {
        scene: label for (_, scene), label in zip(heapq.nsmallest(2, merits), ("worst", "second worst"), strict=False)
    }
    if len(merits) > 1:
        labels[max(merits)[1]] = "best"
    return labels
