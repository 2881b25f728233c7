"""Small scenes share forward passes, as they do on a GPU, and each keeps its own result."""

import numpy as np
import pytest
from evaluation_helpers import evaluate_rows, in_process_workers  # noqa: F401
from helpers import ROOT, ensure_weights, expose_frame, make_radiance

import hdrbench
from hdrbench.evaluation import scene_loading
from hdrbench.evaluation.jobs import RunContext
from hdrbench.inference import tiling
from hdrbench.zoo.hdrcnn import HDRCNN

NETWORK_CARDS = sorted(path.stem for path in ROOT.glob("[bm]*/*.toml") if path.stem.endswith((".cc0", ".official")))


@pytest.fixture(autouse=True)
def batch_on_the_cpu(monkeypatch):
    monkeypatch.setattr(tiling, "choose_batch_size", lambda network, pixel_count: 3)


@pytest.mark.parametrize("name", NETWORK_CARDS)
def test_scenes_of_a_batch_do_not_affect_each_other(name):
    model = hdrbench.load_model(ensure_weights(name), device="cpu", tile="auto")
    brackets = [
        (np.stack([expose_frame(make_radiance(seed, 24, 40) * gain, time) for time in times]), np.array(times))
        for seed, gain, times in ((0, 1, [1.0, 4, 16]), (1, 0.05, [64.0, 1, 8]))
    ]
    for result, bracket in zip(model.predict_batch(brackets), brackets, strict=True):
        expected = model.predict(*bracket)
        assert np.linalg.norm(result - expected) <= 1e-4 * np.linalg.norm(expected)


@pytest.mark.usefixtures("singles", "in_process_workers")
@pytest.mark.parametrize(("fails_on_batches", "expected_batch_sizes"), [(False, [3, 2]), (True, [3, 1, 1, 1, 1, 1])])
def test_run_gives_the_unbatched_scores(monkeypatch, fails_on_batches, expected_batch_sizes):
    monkeypatch.setattr("hdrbench.inference.model.Model.count_macs_per_pixel", lambda model: None)
    models = "hdrcnn.cc0", "lite-single", "meo"
    expected_rows = evaluate_rows(*models)
    forward, read_scene, batch_sizes, decoded_scenes = HDRCNN.forward, scene_loading.read_verified_scene, [], []

    def record_forward(network, frames, times):
        batch_sizes.append(len(frames))
        if fails_on_batches and len(frames) > 1:
            raise MemoryError
        return forward(network, frames, times)

    monkeypatch.setattr(HDRCNN, "forward", record_forward)
    monkeypatch.setattr(
        scene_loading, "read_verified_scene", lambda scene: decoded_scenes.append(scene) or read_scene(scene)
    )
    monkeypatch.setattr(RunContext, "should_batch_scenes", True)
    rows = evaluate_rows(*models, use_cache=False)
    assert batch_sizes == expected_batch_sizes
    assert len(decoded_scenes) == 5
    for name, expected in expected_rows.items():
        assert rows[name].means["psnr_mu"] == pytest.approx(expected.means["psnr_mu"], abs=1e-3)
