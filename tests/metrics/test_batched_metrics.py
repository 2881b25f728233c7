import math

import numpy as np
import pytest
import pytorch_msssim
import torch
from metric_helpers import make_hdr_pair

from hdrbench import InputError, metrics
from hdrbench.metrics import TooSmallError, batched, ssim_autograd

# The tolerances of the per-image functions against their oracles.
TOLERANCES = {
    "psnr": 1e-4,
    "ssim": 2e-5,
    "ms_ssim": 2e-6,
    "pu21_psnr": 1e-3,
    "pu21_ssim": 1e-6,
    "hdr_vdp2": 0.005,
    "hdr_vdp3": 0.002,
}
for_every_metric = pytest.mark.parametrize("name", TOLERANCES)


def make_batches(name, count=2, dtype=torch.float32):
    """Make batches in the metric's unit, whose images differ in brightness and noise."""
    shape = (163, 169) if name == "ms_ssim" else (37, 45)
    pairs = [np.stack(make_hdr_pair(*shape, seed, 0.1 * (seed + 1))) / 20**seed for seed in range(count)]
    nits = torch.tensor(np.stack(pairs, 1), dtype=dtype).movedim(-1, 2).contiguous()
    return tuple(
        batch.clone() for batch in (metrics.mu_law(nits / 1000) if name in ("psnr", "ssim", "ms_ssim") else nits)
    )


def score_each_image(name, test, reference, *arguments):
    images = (batch.detach().movedim(1, -1).numpy() for batch in (test, reference))
    return [getattr(metrics, name)(*pair, *arguments) for pair in zip(*images, strict=True)]


def compute_scores_and_gradients(name, test, reference):
    inputs = [batch.detach().requires_grad_() for batch in (test, reference)]
    scores = getattr(batched, name)(*inputs)
    return scores, *torch.autograd.grad(scores.sum(), inputs)


@for_every_metric
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_scores_equal_the_per_image_function(name, memory_format):
    test, reference = (batch.to(memory_format=memory_format) for batch in make_batches(name, 3))
    scores = getattr(batched, name)(test, reference)
    assert (scores.shape, scores.dtype) == ((3,), torch.float32)
    assert scores.tolist() == pytest.approx(score_each_image(name, test, reference), abs=TOLERANCES[name])
    torch.testing.assert_close((test.contiguous(), reference.contiguous()), make_batches(name, 3), rtol=0, atol=0)


@pytest.mark.parametrize(("name", "arguments"), [("psnr", [255]), ("ssim", [3]), ("hdr_vdp3", ["rgb-bt.709", 3.5])])
def test_arguments_are_those_of_the_per_image_function(name, arguments):
    batches = make_batches(name)
    expected = score_each_image(name, *batches, *arguments)
    assert getattr(batched, name)(*batches, *arguments).tolist() == pytest.approx(expected, abs=TOLERANCES[name])


@for_every_metric
def test_gradients_match_finite_differences(name):
    batches = make_batches(name, dtype=torch.float64)
    _, *gradients = compute_scores_and_gradients(name, *batches)
    generator, step = torch.Generator().manual_seed(0), 1e-7
    for index, gradient in enumerate(gradients):
        for _ in range(2):
            direction = batches[index] * torch.randn(gradient.shape, generator=generator, dtype=torch.float64)
            ahead, behind = list(batches), list(batches)
            ahead[index], behind[index] = batches[index] + step * direction, batches[index] - step * direction
            slopes = (getattr(batched, name)(*ahead) - getattr(batched, name)(*behind)) / (2 * step)
            torch.testing.assert_close((gradient * direction).sum((1, 2, 3)), slopes, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize(("name", "shape"), [("ssim", (1, 1, 500, 700)), ("ms_ssim", (2, 3, 176, 192))])
def test_ssim_and_its_gradient_equal_pytorch_msssim(name, shape):
    generator = torch.Generator().manual_seed(0)
    reference = torch.rand(shape, generator=generator)
    test = (0.8 * reference + 0.1 * torch.rand(shape, generator=generator)).requires_grad_()
    expected = getattr(pytorch_msssim, name)(test, reference, data_range=1, size_average=False)
    (expected_gradient,) = torch.autograd.grad(expected.sum(), test)
    scores, gradient, _ = compute_scores_and_gradients(name, test, reference)
    torch.testing.assert_close(scores, expected, rtol=0, atol=2e-5)
    torch.testing.assert_close(gradient, expected_gradient, rtol=0, atol=1e-3 * expected_gradient.abs().max())


@for_every_metric
def test_gradients_are_finite_on_degenerate_images(name):
    image = make_batches(name, 1)[1][0]
    black, flat, clipped = 0 * image, torch.full_like(image, image.mean()), image.clamp(max=image.median())
    pairs = [(image, image), (black, black), (flat, flat), (clipped, clipped), (black, image), (image, black)]
    pairs += [(flat, image), (flat, 2 * flat), (clipped, image), (black + 1e-7, black), (image.max() - image, image)]
    pairs += [(-image, image), (1e6 * image, image)]
    scores, *gradients = compute_scores_and_gradients(name, *map(torch.stack, zip(*pairs, strict=True)))
    assert all(gradient.isfinite().all() for gradient in gradients)
    best = {"psnr": math.inf, "pu21_psnr": math.inf, "hdr_vdp2": 100, "hdr_vdp3": 10}.get(name, 1)
    assert scores[:4].tolist() == [best] * 4
    assert not scores.isnan().any()


@for_every_metric
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_changes_nothing(name, dtype):
    test, reference = make_batches(name, 1)
    expected, expected_gradient, _ = compute_scores_and_gradients(name, test.to(dtype).float(), reference)
    with torch.autocast("cpu", dtype):
        scores, gradient, _ = compute_scores_and_gradients(name, test.to(dtype), reference)
    torch.testing.assert_close((scores, gradient), (expected, expected_gradient.to(dtype)), rtol=0, atol=0)
    assert gradient.isfinite().all()


@for_every_metric
def test_nothing_leaves_the_device(name):
    """A meta tensor has no values, so any transfer to the host raises."""
    scores, *gradients = compute_scores_and_gradients(name, *(batch.to("meta") for batch in make_batches(name)))
    assert scores.shape == (2,)
    assert all(result.is_meta for result in (scores, *gradients))


@pytest.mark.parametrize("name", ["ssim", "ms_ssim", "pu21_ssim"])
def test_the_accelerator_path_of_ssim_equals_the_cpu_path(name, monkeypatch):
    batches = make_batches(name, dtype=torch.float64)
    expected = compute_scores_and_gradients(name, *batches)
    monkeypatch.setattr(ssim_autograd, "is_on_accelerator", lambda _: True)
    torch.testing.assert_close(compute_scores_and_gradients(name, *batches), expected, rtol=1e-7, atol=1e-12)


@for_every_metric
def test_nan_is_an_error_unless_a_gradient_is_recorded(name):
    test, reference = make_batches(name)
    expected = getattr(batched, name)(test, reference)
    test[0, 1, -1, -1] = math.nan
    with pytest.raises(InputError, match="the test image holds NaN or infinity in 1 "):
        getattr(batched, name)(test, reference)
    scores, gradient, _ = compute_scores_and_gradients(name, test, reference)
    assert scores[0].isnan()
    assert scores[1].item() == pytest.approx(expected[1].item(), abs=TOLERANCES[name])
    assert gradient[1].isfinite().all()


@pytest.mark.parametrize(("name", "minimum_gain"), [("hdr_vdp3", 1), ("hdr_vdp2", 10)])
def test_gradient_descent_raises_the_per_image_score(name, minimum_gain):
    reference = make_batches(name, 1)[1]
    log_test = reference.clamp(max=100).log() + 0.3 * torch.randn(
        reference.shape, generator=torch.Generator().manual_seed(0)
    )
    (before,) = score_each_image(name, log_test.exp(), reference)
    optimizer = torch.optim.Adam([log_test.requires_grad_()], lr=0.1)
    for _ in range(30):
        optimizer.zero_grad()
        (-getattr(batched, name)(log_test.exp(), reference)).backward()
        optimizer.step()
    assert score_each_image(name, log_test.exp(), reference)[0] > before + minimum_gain


@for_every_metric
def test_invalid_batches_are_named(name):
    batch = make_batches(name)[0]
    for test, reference, message in [
        (batch[0], batch[0], "takes B x 3 x H x W"),
        (batch.movedim(1, -1), batch.movedim(1, -1), "takes B x 3 x H x W"),
        (batch[:0], batch[:0], "B >= 1"),
        (batch, batch.numpy(), "the reference is of type ndarray"),
        (batch, batch[:1], "shapes differ"),
        (batch, batch.to("meta"), "on cpu but the reference is a tensor on meta"),
    ]:
        with pytest.raises(InputError, match=message):
            getattr(batched, name)(test, reference)


def test_ms_ssim_rejects_a_small_patch():
    with pytest.raises(TooSmallError, match="at least 161x161 pixels, not 128x128"):
        batched.ms_ssim(torch.ones(1, 3, 128, 128), torch.ones(1, 3, 128, 128))
