"""The CUDA path gives the CPU's results."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ensure_weights, expose_frame, make_radiance, read_csv, read_leaderboard, write_bracket
from parity import load_parity_case

import hdrbench
from hdrbench.inference.synthetic_bracket import make_synthetic_bracket

GPU = "cuda"
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SHIPPED = [f"{name}.cc0" for name in ("ahdrnet", "hdrcnn", "hdrformer", "hdt-hdr")]
PUBLISHED = [f"{name}.official" for name in ("expandnet", "fhdr", "hdr-transformer", "hdrcnn", "safnet", "sctnet")]
TOLERANCES = {"psnr_mu": 0.001, "ssim_mu": 1e-4, "ms_ssim_mu": 1e-4, "pu21_psnr": 0.001, "hdr_vdp2": 0.005}


@pytest.mark.parametrize("tile", ["whole", 96])
@pytest.mark.parametrize("name", SHIPPED + PUBLISHED)
def test_networks_give_the_cpu_result(name, tile):
    """TF32, which this process allows, would be off by about 1e-3."""
    times, model_id = [1, 4, 16], ensure_weights(name)
    frames = np.stack([expose_frame(make_radiance(0, 100, 130), time) for time in times])
    expected, result = (
        hdrbench.load_model(model_id, device=device, tile=tile).predict(frames, times) for device in ("cpu", GPU)
    )
    assert np.linalg.norm(result - expected) < 2e-5 * np.linalg.norm(expected)
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


def test_batched_authors_tiles_give_the_cpu_result():
    frames, times = make_synthetic_bracket(3, 100, 300)
    weights = load_parity_case("hdr-transformer").write_torch_checkpoint("weights.pth")
    expected, result = (
        hdrbench.load_model("hdr-transformer", weights, device=device, tile="authors").predict(frames, times)
        for device in ("cpu", GPU)
    )
    assert np.linalg.norm(result - expected) < 2e-5 * np.linalg.norm(expected)


def test_run_gives_the_cpu_scores(cli, sources):
    hdrbench.write_image(sources / "large.exr", make_radiance(9, 200, 200))
    cli("prepare radiance-folder --from sources --as set --pipeline brackets --crop 176 --crops 1 --test-share 1")
    for device in ("cpu", GPU):
        cli(f"run --models hdt-hdr,hdrformer,deghost --device {device} --out {device}")
    expected, result = (read_csv(Path(device, "scenes.csv")) for device in ("cpu", GPU))
    assert {row["device"] for row in result} == {GPU}
    for key, tolerance in TOLERANCES.items():
        gpu_scores, cpu_scores = ([float(row[key]) for row in rows if row[key]] for rows in (result, expected))
        assert gpu_scores
        assert gpu_scores == pytest.approx(cpu_scores, abs=tolerance), key


@pytest.mark.parametrize("protocol", ["si-hdr-corrected", "absolute"])
def test_score_and_infer_give_the_cpu_scores(cli, tmp_path, protocol):
    hdrbench.write_image("truth.exr", make_radiance(0) * 1000)
    cli(f"infer hdt-hdr -o test.exr --device {GPU}", write_bracket(tmp_path / "scene"))
    line = f"score test.exr truth.exr --json --protocol {protocol} --metrics pu21_psnr,hdr_vdp2,hdr_vdp3 --device"
    expected, result = (json.loads(cli(line, device).out) for device in ("cpu", GPU))
    assert result == pytest.approx(expected, abs=0.002)


def test_model_out_of_gpu_memory_fails_only_its_scene(cli, singles):
    Path("greedy.py").write_text(
        "import torch\ncalls = iter(range(9))\nclass Greedy:\n    def predict(self, frames, times):\n"
        f"        torch.empty(2**40 if next(calls) == 1 else 1, device={GPU!r})\n        return frames[0] ** 2.2\n"
    )
    Path("greedy.toml").write_text('kind = "model"\nentry = "greedy.py:Greedy"\nframes = 1\n')
    finished = cli(f"run --models greedy.toml --device {GPU} --jobs 1", status=1)
    assert "out of memory" in finished.err
    assert [row["scored"] for row in read_leaderboard().values() if "greedy" in row["model"]] == ["4"]
