"""Leaderboards built from given scores, without a dataset or a store."""

from dataclasses import replace

import numpy as np

from hdrbench.results.leaderboard import Leaderboard, LeaderboardRow
from hdrbench.results.schema import DatasetRecord, EvaluationRecord, ModelRecord, SceneResult
from hdrbench.scoring.metric_registry import DIAGNOSTIC_KEYS
from hdrbench.scoring.protocols import find_protocol

HOSTILE_NAME = '=HYPERLINK("x") | </script><img src=x onerror=alert(1)> *a_b* $\\input{x} & 100% #'


def make_board(scores, *, protocol="standard", dataset=None, models=None, results=None):
    """Return a leaderboard on which every scene is its own source.

    Args:
        scores: {model: {metric key: a score per scene}}. NaN marks a scene without that diagnostic.
        dataset: Fields of the `DatasetRecord`.
        models: {model: fields of its `ModelRecord`}.
        results: {model: fields of each of its `SceneResult`s}.
    """
    first_scores = next(iter(scores.values()))
    scenes = [f"s{index}" for index in range(len(first_scores["psnr_mu"]))]
    metrics = [key for key in first_scores if key not in DIAGNOSTIC_KEYS]
    card = find_protocol(protocol).model_copy(update={"metrics": metrics})
    dataset_record = DatasetRecord("synthetic", "synthetic", "", "", [], {scene: (scene, 10_000) for scene in scenes})
    dataset_record = replace(dataset_record, **(dataset or {}))
    rows = []
    for name, columns in scores.items():
        model = replace(ModelRecord(name, name, name, False, "", "", []), **(models or {}).get(name, {}))
        entry = EvaluationRecord(dataset_record, card.model_dump(), "", model, {}, {}, {}, 0)
        scene_results = {}
        for index, scene in enumerate(scenes):
            values = {key: float(column[index]) for key, column in columns.items() if not np.isnan(column[index])}
            diagnostics = {key: values.pop(key) for key in DIAGNOSTIC_KEYS if key in values}
            scene_results[scene] = SceneResult(values, diagnostics=diagnostics, **(results or {}).get(name, {}))
        rows.append(LeaderboardRow(entry, scene_results))
    return Leaderboard(card, rows)


def make_random_board(model_count, scene_count, seed=0):
    """Return a leaderboard with two conditions, whose models form clusters in both quality and time."""
    rng = np.random.default_rng(seed)
    scores, results = {}, {}
    for index in range(model_count):
        name = f"model-{index}" + ".official" * (index % 3)
        psnr = 25 + 5 * (index % 3) + rng.normal(0, 0.4) + rng.normal(0, 2, scene_count)
        scores[name] = {"psnr_mu": psnr, "ssim_mu": 1 - 10 ** (-psnr / 14), "psnr_mu_corrected": 70 - psnr}
        seconds = 1e-3 * 10 ** (index % 2 * 2 + rng.normal(0, 0.2))
        results[name] = {"seconds": seconds, "frame_count": 1 + 2 * (index % 2), "macs_per_pixel": 1e5 * seconds}
    scenes = [f"s{index}" for index in range(scene_count)]
    return make_board(scores, dataset={"conditions": {"clean": scenes[::2], "noisy": scenes[1::2]}}, results=results)
