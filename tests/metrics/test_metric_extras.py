import re
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from metric_helpers import make_hdr_pair

from hdrbench import metrics
from hdrbench.errors import InputError, TooSmallError

needs_pyiqa = pytest.mark.skipif(not find_spec("pyiqa"), reason='needs pip install ".[pyiqa]"')
needs_cvvdp = pytest.mark.skipif(not find_spec("pycvvdp"), reason='needs pip install ".[cvvdp]"')


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyiqa", None)
    monkeypatch.setitem(sys.modules, "pycvvdp", None)
    test, reference = make_hdr_pair()
    for extra, call in [
        ("pyiqa", lambda: metrics.require("pyiqa")),
        ("pyiqa", lambda: metrics.pu21_vsi(test, reference)),
        ("pyiqa", lambda: metrics.pu21_piqe(test)),
        ("cvvdp", lambda: metrics.cvvdp(test, reference)),
    ]:
        with pytest.raises(InputError, match=re.escape(f'pip install ".[{extra}]"')):
            call()


@pytest.mark.parametrize("name", ["psnr", "ssim", "ms_ssim", "lpips", "niqe"])
def test_names_not_in_the_list_are_rejected(name):
    with pytest.raises(InputError, match="choose from"):
        metrics.pyiqa_metric(name, *make_hdr_pair())


@needs_pyiqa
@pytest.mark.parametrize("name", sorted(set(metrics.PYIQA_METRICS) - {"piqe"}))
def test_pyiqa_scores_follow_the_declared_direction(name):
    clean, noisy = (metrics.pyiqa_metric(name, *make_hdr_pair(96, 113, noise=noise)) for noise in (0, 1))
    assert clean != noisy
    assert (clean > noisy) == metrics.PYIQA_METRICS[name]


@needs_pyiqa
@pytest.mark.parametrize("name", metrics.PYIQA_METRICS)
def test_small_images_get_a_score_or_the_minimum(name):
    with pytest.raises(TooSmallError) as error:
        metrics.pyiqa_metric(name, *make_hdr_pair(8, 8))
    side = int(re.search(r"at least (\d+)", str(error.value))[1])
    assert np.isfinite(metrics.pyiqa_metric(name, *make_hdr_pair(side, side + 1)))


@needs_pyiqa
def test_vsi_gets_pu21_values_as_they_are():
    from pyiqa.archs.vsi_arch import vsi

    test, reference = make_hdr_pair(noise=0.5)
    codes = [torch.tensor(metrics.pu21(image)).permute(2, 0, 1)[None] for image in (test, reference)]
    assert codes[0].max() > 400
    assert metrics.pu21_vsi(test, reference) == pytest.approx(vsi(*codes, data_range=255).item(), abs=1e-5)
    assert metrics.pu21_vsi(torch.tensor(test), torch.tensor(reference)) == metrics.pu21_vsi(test, reference)


@needs_pyiqa
def test_piqe_uses_every_column():
    _, image = make_hdr_pair(64, 83)
    noisy = image.copy()
    noisy[:, 80:] = make_hdr_pair(64, 3, noise=3)[0]
    assert abs(metrics.pu21_piqe(noisy.clip(max=image.max())) - metrics.pu21_piqe(image)) > 1


@needs_pyiqa
def test_an_undefined_score_is_an_error():
    flat = np.full((128, 128, 3), 50.0)
    with pytest.raises(InputError, match="undefined"):
        metrics.pyiqa_metric("cw_ssim", flat, 2 * flat)


@needs_cvvdp
def test_cvvdp_equals_its_own_dark_room_display_below_that_peak():
    import pycvvdp

    test, reference = (image.clip(max=1400) for image in make_hdr_pair(noise=0.3))
    package_metric = pycvvdp.cvvdp("standard_hdr_linear_dark", device=torch.device("cpu"))
    expected = package_metric.predict(test, reference, dim_order="HWC")[0].item()
    assert expected < 9.9
    assert metrics.cvvdp(test, reference, package_metric.pix_per_deg) == pytest.approx(expected, abs=1e-4)


@needs_cvvdp
def test_cvvdp_scores_highlights_and_rejects_relative_values():
    _, reference = make_hdr_pair()
    assert metrics.cvvdp(reference, reference) == pytest.approx(10)
    assert metrics.cvvdp((20 * reference).clip(max=1500), 20 * reference) < 9
    with pytest.raises(InputError, match="cd/m2"):
        metrics.cvvdp(reference / 1e4, reference / 2e4)
