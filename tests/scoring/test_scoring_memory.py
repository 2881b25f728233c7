import tracemalloc

import pytest
from scoring_helpers import make_pair

from hdrbench import InputError
from hdrbench.scoring import memory
from hdrbench.scoring.protocols import find_protocol
from hdrbench.scoring.scorer import Scorer


@pytest.mark.parametrize("name", ["standard", "hdrformer", "kalantari", "absolute"])
def test_low_memory_gives_the_same_scores_for_every_prediction(name):
    test, truth = (500 * image for image in make_pair())
    caching, low_memory = (Scorer(find_protocol(name), truth, low_memory=flag) for flag in (False, True))
    for prediction in (test, (test + truth) / 2):
        assert low_memory.score(prediction) == caching.score(prediction)


def test_the_peak_is_below_the_estimate():
    side, protocol = 900, find_protocol("standard")
    test, truth = make_pair(side=side)
    Scorer(protocol, truth[:32, :32]).score(test[:32, :32])  # loads the libraries
    tracemalloc.start()
    try:
        Scorer(protocol, truth, low_memory=True).score(test)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < memory.estimate_scoring_memory(protocol, side * side) - memory.estimate_scoring_memory(protocol, 0)
    assert memory.estimate_scoring_memory(protocol, 100_000_000) < 12.5e9


def test_a_pair_that_does_not_fit_is_refused_with_its_requirement(monkeypatch, tmp_path):
    limit_path = tmp_path / "memory.max"
    limit_path.write_text("800000000\n")
    monkeypatch.setattr(memory, "_CGROUP_MEMORY_LIMIT_PATH", limit_path)
    assert memory.count_pairs_that_fit(find_protocol("standard"), 1000, 1000) == 2
    with pytest.raises(InputError, match=r"12500x8000 pixels needs about 12\.2 GB of memory, but only 0\.8 GB"):
        memory.count_pairs_that_fit(find_protocol("standard"), 8000, 12500)
