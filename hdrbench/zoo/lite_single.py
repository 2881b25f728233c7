"""`lite-single`: hdrbench's own single-image network, for video rates on a CPU.

Three small heads predict a per-channel inverse camera curve, a luminance curve and a quarter-resolution map of what
clipping removed. At full resolution there are only table lookups and multiplications.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.images.colour import GAMMA, LUMINANCE_WEIGHTS
from hdrbench.zoo.network import GlobalFeatureCache, Network

ANCHOR_CODE = 0.5
"""A grey pixel with this code always maps to `ANCHOR_CODE ** GAMMA`, which fixes the scale of the output."""
HIGHLIGHT_THRESHOLD = 0.8
"""The linear value above which the highlight gain applies. Clipping is at 1."""
HIGHLIGHT_SCALE = 4
"""The side, in pixels, of one sample of the highlight gain."""

_THUMBNAIL_SIDE = 64
_HISTOGRAM_BINS = 48
_FEATURE_COUNT = 256
_CURVE_DEGREE = 12
_CURVE_SEGMENTS = 255
_MAX_TABLE_INDEX = 65535  # 8-bit and 16-bit codes fall exactly on entries
_LOG_BLACK_LEVEL = -11
_NEAR_CLIPPING_CODE = 0.9

type Curve = Callable[[Tensor], Tensor]
"""Maps values (B, N) in [0, 1] through one curve per image."""


def _build_conv_relu(input_channels: int, output_channels: int, *, stride: int = 1, dilation: int = 1) -> nn.Module:
    conv = nn.Conv2d(input_channels, output_channels, 3, stride, dilation, dilation, padding_mode="replicate")
    return nn.Sequential(conv, nn.ReLU(inplace=True))


def _compute_histogram(plane: Tensor) -> Tensor:
    """Return the fraction of the values of `plane`, (B, H, W) in [0, 1], in each bin: (B, bins)."""
    values = plane.flatten(1)
    indices = (values * (_HISTOGRAM_BINS - 0.01)).long().clamp(0, _HISTOGRAM_BINS - 1)
    counts = torch.zeros_like(values[:, :_HISTOGRAM_BINS]).scatter_add(1, indices, torch.ones_like(values))
    return counts / values.shape[1]


def _interpolate_knots(knots: Tensor, values: Tensor) -> Tensor:
    """Evaluate piecewise linear curves, given by evenly spaced `knots` (B, K), at `values` (B, N) in [0, 1]."""
    positions = values * _CURVE_SEGMENTS
    segments = positions.detach().long().clamp(0, _CURVE_SEGMENTS - 1)
    start, end = knots.gather(1, segments), knots.gather(1, segments + 1)
    return start + (end - start) * (positions - segments)


def _look_up(tables: Tensor, values: Tensor) -> Tensor:
    """Return the entries of `tables` (B, K) that are nearest to `values` (B, N) in [0, 1]."""
    return tables.gather(1, (values * _MAX_TABLE_INDEX).round().long().clamp(0, _MAX_TABLE_INDEX))


class GlobalEncoder(nn.Module):
    """Summarizes an image of any size from a fixed grid of pixels and their local contrast."""

    def __init__(self) -> None:
        super().__init__()
        self.pixel_encoder = nn.Sequential(nn.Conv2d(9, 32, 1), nn.ReLU(), nn.Conv2d(32, 32, 1), nn.ReLU())
        self.layout_encoder = nn.Sequential(
            _build_conv_relu(32, 48, stride=2), _build_conv_relu(48, 64, stride=2), _build_conv_relu(64, 64, stride=2)
        )
        self.mlp = nn.Sequential(
            nn.Linear(32 + 64 + 3 * _HISTOGRAM_BINS, _FEATURE_COUNT),
            nn.GELU(),
            nn.Linear(_FEATURE_COUNT, _FEATURE_COUNT),
            nn.GELU(),
        )

    def forward(self, image: Tensor) -> Tensor:
        """Map codes (B, 3, H, W) to features (B, C)."""
        cell_centres = 2 * torch.arange(_THUMBNAIL_SIDE, device=image.device) + 1
        rows, columns = (cell_centres * (side - 1) // (2 * _THUMBNAIL_SIDE) for side in image.shape[2:])
        sampled_rows = image[:, :, rows]
        thumbnail = sampled_rows[..., columns]
        neighbours = sampled_rows[..., columns + 1], image[:, :, rows + 1][..., columns]
        contrasts = [torch.log1p(100 * (neighbour - thumbnail).abs()) - 1 for neighbour in neighbours]
        pixel_features = self.pixel_encoder(torch.cat([4 * thumbnail - 2, *contrasts], 1))
        planes = thumbnail.amax(1), thumbnail.amin(1), thumbnail[:, 1]
        summaries = [
            4 * pixel_features.mean((2, 3)),
            4 * self.layout_encoder(pixel_features).mean((2, 3)),
            *(4 * _compute_histogram(plane).sqrt() for plane in planes),
        ]
        features: Tensor = self.mlp(torch.cat(summaries, 1))
        return features


class MonotonicCurveHead(nn.Module):
    """Predicts the knots of an increasing curve from (0, 0) to (1, 1), starting as the identity.

    The logarithm of the slope is a Chebyshev series, which is smooth and resolves both ends finely.
    """

    basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.coefficients = nn.Linear(_FEATURE_COUNT, _CURVE_DEGREE)
        angles = torch.acos((2 * torch.arange(_CURVE_SEGMENTS) + 1) / _CURVE_SEGMENTS - 1)
        degrees = torch.arange(1, _CURVE_DEGREE + 1)[:, None]
        self.register_buffer("basis", torch.cos(degrees * angles) / (2 * degrees), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        increments = torch.softmax((self.coefficients(features) @ self.basis).to(self.basis.dtype), 1)
        return F.pad(increments.cumsum(1), (1, 0))


class HighlightHead(nn.Module):
    """Predicts, at a quarter of the resolution, how much to add to each channel where it is close to clipping."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(6, 24, 2, 2), nn.ReLU(inplace=True))
        self.downsample = _build_conv_relu(24, 32, stride=2)
        self.context = nn.Linear(_FEATURE_COUNT, 32)
        self.blocks = nn.ModuleList(_build_conv_relu(32, 32, dilation=dilation) for dilation in (1, 2, 3))
        self.projection = nn.Conv2d(32, 24, 1)
        self.output = nn.Conv2d(24, 3 * 4, 3, padding=1, padding_mode="replicate")

    def forward(self, image: Tensor, features: Tensor) -> Tensor:
        samples = torch.stack([image[..., row::4, column::4] for row in (0, 2) for column in (0, 2)])
        clipping = F.relu(samples - _NEAR_CLIPPING_CODE).mean(0) * (2 / (1 - _NEAR_CLIPPING_CODE))
        inputs = torch.cat([2 * samples.mean(0) - 1, clipping], 1)
        fine = self.stem(inputs.contiguous(memory_format=torch.channels_last))
        coarse = self.downsample(fine) + self.context(features)[..., None, None]
        for block in self.blocks:
            coarse = coarse + block(coarse)
        upsampled = F.interpolate(self.projection(coarse), scale_factor=2, mode="bilinear")
        fused = F.relu(fine + upsampled[..., : fine.shape[2], : fine.shape[3]])
        log_gain = F.pixel_shuffle(self.output(fused), 2).to(image.dtype)
        return torch.exp(log_gain.clamp(max=8))


class LiteSingle(Network):
    """Inverts the tone curve of one frame and extends its clipped highlights.

    A grey pixel with code 0.5 maps to 0.5 ** 2.2 in every image, as it does under plain linearization.
    """

    multiple = 8
    overlap = 160
    floats_per_pixel = 30
    luminance_weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.feature_cache = GlobalEncoder(), GlobalFeatureCache()
        self.channel_curve, self.luminance_curve = MonotonicCurveHead(), MonotonicCurveHead()
        self.black_level = nn.Linear(_FEATURE_COUNT, 1)
        self.highlights = HighlightHead()
        self.register_buffer("luminance_weights", torch.tensor(LUMINANCE_WEIGHTS), persistent=False)
        for head in (self.channel_curve, self.luminance_curve, self.black_level, self.highlights.output):
            for parameter in head.parameters():
                nn.init.zeros_(parameter)

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        image = frames[:, 0]
        features = self.feature_cache(self.encoder(image))
        linearize, compute_gain = self._build_curves(features)
        highlight_gain = self.highlights(image, features)
        if self.training or torch.is_grad_enabled():
            return self._render(image, linearize, compute_gain, highlight_gain)
        table_inputs = torch.linspace(0, 1, _MAX_TABLE_INDEX + 1, dtype=image.dtype, device=image.device)
        table_inputs = table_inputs.expand(image.shape[0], -1)
        return self.render_with_tables(image, linearize(table_inputs), compute_gain(table_inputs), highlight_gain)

    def render_with_tables(
        self, image: Tensor, linear_table: Tensor, gain_table: Tensor, highlight_gain: Tensor
    ) -> Tensor:
        """Run the full-resolution steps, with both curves sampled evenly over [0, 1] in tables (B, N)."""
        return self._render(image, partial(_look_up, linear_table), partial(_look_up, gain_table), highlight_gain)

    def _render(self, image: Tensor, linearize: Curve, compute_gain: Curve, highlight_gain: Tensor) -> Tensor:
        """Map codes (B, 3, H, W) to linear RGB. `highlight_gain` has a quarter of the height and the width."""
        linear = linearize(image.flatten(1)).view(image.shape)
        luminance = (linear * self.luminance_weights[:, None, None]).sum(1, keepdim=True)
        gain = compute_gain(luminance.flatten(1).sqrt()).view(luminance.shape)
        highlight_gain = F.interpolate(highlight_gain, scale_factor=HIGHLIGHT_SCALE, mode="bilinear")
        return (linear + F.relu(linear - HIGHLIGHT_THRESHOLD) * highlight_gain) * gain

    def _build_curves(self, features: Tensor) -> tuple[Curve, Curve]:
        """Return the curves from a code to a linear value, and from the root of the luminance to a gain."""
        channel_knots, luminance_knots = self.channel_curve(features), self.luminance_curve(features)
        black_level = torch.exp(self.black_level(features).to(channel_knots.dtype).clamp(-5, 8) + _LOG_BLACK_LEVEL)

        def linearize(codes: Tensor) -> Tensor:
            return black_level + (1 - black_level) * _interpolate_knots(channel_knots, codes).clamp(min=1e-6) ** GAMMA

        anchor_luminance = _interpolate_knots(
            luminance_knots, linearize(torch.full_like(black_level, ANCHOR_CODE)).sqrt()
        ).square()

        def compute_gain(luminance_root: Tensor) -> Tensor:
            luminance_root = luminance_root.clamp(min=1e-4)
            ratio = _interpolate_knots(luminance_knots, luminance_root) / luminance_root
            gain: Tensor = ratio.square() * (ANCHOR_CODE**GAMMA / anchor_luminance)
            return gain

        return linearize, compute_gain
