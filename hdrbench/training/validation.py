"""Scoring a network during training, as `run` scores it under the `standard` protocol."""

import math
from collections.abc import Iterable
from functools import partial
from statistics import fmean

import numpy as np

from hdrbench.catalog.model_card import ModelCard
from hdrbench.data.scene import Scene
from hdrbench.inference import tiling
from hdrbench.inference.model import Alignment, Model, PredictionError
from hdrbench.scoring.protocols import override_protocol
from hdrbench.scoring.scorer import Scorer
from hdrbench.zoo.network import Network


def compute_validation_score(network: Network, card: ModelCard, align: Alignment, scenes: Iterable[Scene]) -> float:
    """Return the mean PSNR-mu of `network` on `scenes`, or minus infinity if a prediction is not finite."""
    model = Model(card.name, partial(tiling.predict, network), card.frames, card.scale, align=align)
    protocol = override_protocol("standard", ["psnr_mu"])
    try:
        return fmean(
            Scorer(protocol, np.asarray(scene.truth)).score(model.predict(scene.frames, scene.times)).values["psnr_mu"]
            for scene in scenes
            if np.any(np.asarray(scene.truth) > 0)  # a black crop has no scale
        )
    except PredictionError:
        return -math.inf
