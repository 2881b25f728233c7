"""Training on a GPU follows training on a CPU."""

import math

import pytest
import torch
from helpers import read_csv

from hdrbench.training import losses
from hdrbench.training.recipe import read_recipe
from hdrbench.training.runner import train_model
from hdrbench.training.trainer import DivergedError

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("model", ["lite-single", "lite-bracket", "ahdrnet", "hdrcnn", "hdrformer", "hdt-hdr"])
def test_gpu_training_matches_the_cpu_and_resumes_there(sources, home, monkeypatch, model):
    overrides = {
        "data": str(sources),
        "budget": {"steps": 6},
        "validation": {"every_steps": 2, "scenes": 2},
        "sampling": {"batch": 4, "patch": 32},
        "stream": {"size": 48},
        "bypass_steps": 1,
        "shallow_steps": 1,
    }
    cpu_recipe, moved_recipe = (read_recipe(f"{model}-stream", name=name, **overrides) for name in ("cpu", "moved"))
    train_model(cpu_recipe, "cpu")

    steps, compute_loss = iter(range(1, 99)), losses.Objective.__call__
    monkeypatch.setattr(
        losses.Objective,
        "__call__",
        lambda *arguments: compute_loss(*arguments) * (math.nan if next(steps) == 5 else 1),
    )
    with pytest.raises(DivergedError, match="at step 5"):
        train_model(moved_recipe, "cuda")
    train_model(moved_recipe, "cpu")

    expected, actual = (read_csv(home / "training" / name / "curves.csv") for name in ("cpu", "moved"))
    assert [float(row["loss"]) for row in actual] == pytest.approx([float(row["loss"]) for row in expected], rel=0.02)
