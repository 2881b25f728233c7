"""The JSON that the scripts of the page read. Lists that are "by model" follow the rows of the leaderboard."""

import math
from dataclasses import asdict
from typing import Any

from hdrbench.reporting.columns import COST_KEYS, build_cell, build_column
from hdrbench.reporting.tables import get_frame_kind
from hdrbench.reporting.viewer_images import Gallery
from hdrbench.results.leaderboard import Leaderboard, LeaderboardRow, get_score
from hdrbench.results.notable_scenes import select_notable_scenes
from hdrbench.results.schema import SceneResult
from hdrbench.scoring.metric_registry import METRICS

type Json = dict[str, Any]


def get_board_id(board: Leaderboard) -> str:
    """Return the value that identifies a leaderboard in the page's address."""
    return f"{board.dataset}/{board.protocol.name if board.protocol else ''}"


def build_board_data(board: Leaderboard, gallery: Gallery) -> Json:
    """Describe one leaderboard, with the score of every model on every scene."""
    scene_indices = {scene: index for index, scene in enumerate(board.scenes)}
    score_keys = [key for key in board.score_keys if key not in board.too_small]
    return {
        "id": get_board_id(board),
        "dataset": board.dataset,
        "hasTruth": board.protocol is not None,
        "hasClips": board.entry.dataset.has_clips,
        "metrics": [_describe_metric(key) for key in score_keys],
        "costs": [asdict(build_column(board, key)) for key in COST_KEYS],
        "scenes": board.scenes,
        "models": [_describe_model(board, row, score_keys) for row in board.rows],
        "conditions": [
            {
                "name": each.condition,
                "sceneIndices": [scene_indices[scene] for scene in each.scenes] if each.condition else None,
                "statistics": {row.name: _describe_statistics(each, row) for row in each.rows},
            }
            for each in (board, *board.condition_boards)
        ],
        "gallery": asdict(gallery),
    }


def _encode_number(value: float | None, decimals: int = 6) -> float | str | None:
    """JSON has no infinity, so that becomes the string that JavaScript's Number() parses."""
    if value is None or math.isnan(value):
        return None
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return round(value, decimals)


def _describe_metric(key: str) -> Json:
    metric = METRICS[key]
    return {
        "key": key,
        "label": metric.label,
        "decimals": metric.decimals,
        "sign": metric.sign,
        "range": [_encode_number(bound) for bound in metric.value_range],
    }


def _describe_model(board: Leaderboard, row: LeaderboardRow, score_keys: list[str]) -> Json:
    current_results, unscored = {} if row.is_stale else row.results, SceneResult()
    results = [current_results.get(scene, unscored) for scene in board.scenes]
    return {
        "name": row.name,
        "kind": get_frame_kind(row),
        "status": row.status,
        "costs": {key: build_cell(board, row, key).value for key in COST_KEYS},
        "notableScenes": list(select_notable_scenes(row.results, board.protocol).items()),
        "scores": {
            key: [_encode_number(get_score(result, key), METRICS[key].decimals) for result in results]
            for key in score_keys
        },
    }


def _describe_statistics(board: Leaderboard, row: LeaderboardRow) -> Json:
    return {key: {"mean": _encode_number(mean), "interval": row.intervals.get(key)} for key, mean in row.means.items()}
