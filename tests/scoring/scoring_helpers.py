"""Images and shortcuts that the scoring tests share."""

import numpy as np
from helpers import make_radiance

from hdrbench.scoring.protocols import find_protocol
from hdrbench.scoring.scorer import Scorer


def make_pair(seed=0, side=48):
    truth = make_radiance(seed, side, side)
    noise = np.random.default_rng(seed).normal(0, 0.1, truth.shape).astype(np.float32)
    return np.minimum(truth, 0.5) * 2**noise, truth


def score_pair(test, truth, protocol="standard"):
    return Scorer(find_protocol(protocol), np.float32(truth)).score(np.float32(test))


def make_flat_image(value):
    return np.full((32, 32, 3), value)
