"""Coarse-to-fine estimation of Liu's flow."""

import math

import cv2
import numpy as np

from hdrbench.zoo.classical.liu_flow import solver
from hdrbench.zoo.classical.liu_flow.solver import Array

_PYRAMID_RATIO, _MIN_LEVEL_WIDTH = 0.75, 20
_MAX_LEVEL_STEP = 4  # A level is computed from the one that is this many levels finer, or from the image.
_BASE_ITERATION_COUNT, _BASE_SWEEP_COUNT, _EXTRA_SWEEPS_PER_LEVEL = 7, 30, 3

_GREY_WEIGHTS = np.array([0.299, 0.587, 0.114])
_IDENTITY_KERNEL = np.ones(1)
_DERIVATIVE_KERNEL = np.array([1, -8, 0, 8, -1]) / 12
_SMOOTHING_KERNEL = np.array([0.02, 0.11, 0.74, 0.11, 0.02])


def estimate_flow(target: Array, source: Array) -> Array:
    """Estimate the flow for which `source` at pixel + flow matches `target`.

    Args:
        target: (H, W, 3) RGB in [0, 1].
        source: An image of the same size and exposure.

    Returns:
        (H, W, 2) displacements in pixels, x before y.
    """
    target_levels, source_levels = _build_pyramid(target), _build_pyramid(source)
    flow = np.zeros((*target_levels[-1].shape[:2], 2))
    for level in reversed(range(len(target_levels))):
        target_features, source_features = (
            _compute_features(target_levels.pop()),
            _compute_features(source_levels.pop()),
        )
        height, width, _ = target_features.shape
        flow = _resample(flow, (height, width), (height / flow.shape[0], width / flow.shape[1])) / _PYRAMID_RATIO
        _refine_flow(target_features, source_features, flow, level)
    return flow


def _refine_flow(target: Array, source: Array, flow: Array, level: int) -> None:
    """Update `flow` in place by the fixed-point iterations of one pyramid level."""
    height, width, _ = flow.shape
    smoothed_target = _filter_separably(target, _SMOOTHING_KERNEL, _SMOOTHING_KERNEL)
    warped, smoothed_warped = np.empty_like(source), np.empty_like(source)
    system = np.zeros((height + 1, width + 1, solver.SYSTEM_CHANNEL_COUNT))
    for _ in range(_BASE_ITERATION_COUNT + level):
        solver.warp_features(source, target, flow, warped)
        _filter_separably(warped, _SMOOTHING_KERNEL, _SMOOTHING_KERNEL, smoothed_warped)
        solver.compute_edge_weights(flow, system)
        solver.build_linear_system(smoothed_target, smoothed_warped, flow, system)
        flow += solver.solve_increments(system, _BASE_SWEEP_COUNT + _EXTRA_SWEEPS_PER_LEVEL * level)


def _build_pyramid(image: Array) -> list[Array]:
    """Return the levels from fine to coarse. An image too small for the official code has fewer, and at least one."""
    full_width = image.shape[1]
    levels = [image]
    for level in range(1, int(math.log(_MIN_LEVEL_WIDTH / full_width) / math.log(_PYRAMID_RATIO))):
        step = min(level, _MAX_LEVEL_STEP)
        finer = levels[level - step]
        scale = _PYRAMID_RATIO**level * full_width / finer.shape[1] if level > step else _PYRAMID_RATIO**level
        size = int(finer.shape[0] * scale), int(finer.shape[1] * scale)
        if min(size) == 0:
            break
        sigma = (1 / _PYRAMID_RATIO - 1) * step
        radius = step - 1  # The official code truncates 3 * sigma, which rounds to just below `step`.
        kernel = np.asarray(cv2.getGaussianKernel(2 * radius + 1, sigma), np.float64)
        levels.append(_resample(_filter_separably(finer, kernel, kernel), size, (scale, scale)))
    return levels


def _resample(image: Array, size: tuple[int, int], scales: tuple[float, float]) -> Array:
    """Resize bilinearly by Liu's rule: output pixel j is sampled at (j + 1) / scale - 1."""
    for axis, (length, scale) in enumerate(zip(size, scales, strict=True)):
        last_index = image.shape[axis] - 1
        positions = np.clip(np.arange(1, length + 1) / scale - 1, 0, last_index)
        lower_indices = positions.astype(np.intp)
        fractions = (positions - lower_indices).reshape(-1, *[1] * (2 - axis))
        lower, upper = image.take(lower_indices, axis), image.take(np.minimum(lower_indices + 1, last_index), axis)
        image = lower + fractions * (upper - lower)
    return image


def _compute_features(image: Array) -> Array:
    """Return (H, W, 5): grey, its x and y derivatives, G - R and G - B."""
    red, green, blue = np.moveaxis(image, 2, 0)
    grey = image @ _GREY_WEIGHTS
    x_derivative = _filter_separably(grey, _DERIVATIVE_KERNEL, _IDENTITY_KERNEL)
    y_derivative = _filter_separably(grey, _IDENTITY_KERNEL, _DERIVATIVE_KERNEL)
    return np.stack([grey, x_derivative, y_derivative, green - red, green - blue], 2)


def _filter_separably(image: Array, x_kernel: Array, y_kernel: Array, output: Array | None = None) -> Array:
    return np.asarray(cv2.sepFilter2D(image, -1, x_kernel, y_kernel, output, borderType=cv2.BORDER_REPLICATE))
