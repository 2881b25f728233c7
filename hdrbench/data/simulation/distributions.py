"""Random distributions that the simulator's modules share."""

import numpy as np

_MIN_BOUND = 1e-9


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Sample a value whose logarithm is uniform between those of `low` and `high`."""
    return float(np.exp(rng.uniform(np.log(max(low, _MIN_BOUND)), np.log(max(high, _MIN_BOUND)))))


def sample_event(rng: np.random.Generator, probability: float) -> bool:
    """Return True with `probability`. A probability of 0 leaves the state of `rng` unchanged."""
    return probability > 0 and rng.random() < probability
