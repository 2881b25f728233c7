"""`hdrbench profile` reports a model's counts and consistent measurements."""

import json

import pytest

from hdrbench.cli.profile import format_table_row
from hdrbench.inference import profiling


def test_network_without_installed_weights_is_counted(monkeypatch):
    monkeypatch.setattr(profiling, "_MAX_RUN_COUNT", 2)
    result = profiling.measure_model("ahdrnet.official", 8, 16, "cpu")
    assert (result.frames, result.parameters, result.macs) == (3, 1_441_283, 1_446_720 * 8 * 16)
    assert result.frames_per_second * result.latency_seconds == pytest.approx(1)
    assert format_table_row(result).startswith("| ahdrnet.official | cpu | 3 | 1,441,283 | 0.19 | 1,446,720 |")


def test_failed_model_does_not_stop_the_others(cli):
    finished = cli("profile input:bad=1 merge --size 64x48 --json", status=2)
    [result] = json.loads(finished.out)
    assert (result["model"], result["width"], result["height"], result["macs"]) == ("merge", 64, 48, None)
    assert result["peak_memory_bytes"] > 10_000_000  # Python and NumPy alone
    assert "input:bad=1" in finished.err


@pytest.mark.parametrize("size", ["1080p", "0x10", "100000x100000"])
def test_bad_size_is_refused(cli, size):
    assert "--size must be WIDTHxHEIGHT" in cli(f"profile input --size {size}", status=2).err
