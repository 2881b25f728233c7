from pathlib import Path

import pytest
from scoring_helpers import make_pair

from hdrbench import InputError
from hdrbench.scoring.metric_registry import METRICS
from hdrbench.scoring.protocols import compute_protocol_key, find_protocol, override_protocol
from hdrbench.scoring.scorer import Scorer

RELEASED_PROTOCOL_KEYS = {
    "standard": "18d6349673c5184e5d95789b3ec45a33",
    "hdrformer": "3938065f178dcc5fa27a552a8f7b7b19",
    "kalantari": "4ddb2b3df87113a0f414460049ee7558",
    "si-hdr": "b28ed709375132c307e3d1fae1e9127b",
    "si-hdr-corrected": "f5b3cbfb50dfe629df7d46441aa7d8b8",
    "absolute": "386d2a348c2249da33d0efd0a133bf4c",
}


@pytest.mark.parametrize(("name", "key"), RELEASED_PROTOCOL_KEYS.items())
def test_released_protocols_keep_their_keys(name, key):
    assert compute_protocol_key(find_protocol(name)) == key


def test_built_in_metrics_stay_in_range_and_prefer_the_closer_image():
    keys = [key for key, spec in METRICS.items() if spec.function and not spec.extra]
    test, truth = make_pair(side=176)
    scorer = Scorer(override_protocol("standard", keys), truth)
    close, far = scorer.score((test + 9 * truth) / 10).values, scorer.score(test).values
    for key in keys:
        lowest, highest = METRICS[key].value_range
        assert lowest < far[key] < close[key] < highest


@pytest.mark.parametrize("key", ["psnr_mu_moving", "flicker"])
def test_a_protocol_cannot_name_a_column_that_needs_the_scene(key):
    Path("custom.toml").write_text(f'extends = "standard"\nmetrics = ["{key}"]')
    with pytest.raises(InputError, match=f"custom.toml: metric '{key}' cannot be selected"):
        find_protocol("custom.toml")
    with pytest.raises(InputError, match="cannot be selected"):
        override_protocol("standard", [key])
