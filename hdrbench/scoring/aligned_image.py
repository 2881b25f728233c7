"""An image after a protocol's crop and scaling, in each representation that a metric takes."""

from functools import cached_property
from typing import Self

import numpy as np

from hdrbench import metrics
from hdrbench.catalog.protocol_card import ProtocolCard
from hdrbench.images.types import Image
from hdrbench.metrics.backend.arrays import Array, map_strips

type Observer = metrics.HdrVdp2 | metrics.HdrVdp3

# SingleHDR's input to HDR-VDP: the values 0.1 % from each end become 1 and 999 cd/m2.
_TAIL_FRACTION = 0.001
_LOW_NITS, _HIGH_NITS = 1, 999
_SPAN_EPSILON = 1e-8


class AlignedImage:
    """One aligned image, which converts itself to each metric's input.

    Args:
        unit: Linear RGB, H x W x 3, in which the truth's white point is 1.
        protocol: The protocol that aligned the image.
        device: The torch device on which the metrics run; NumPy is used for "cpu".
        low_memory: For a truth: do not keep its part of HDR-VDP's work for the next prediction.
    """

    def __init__(self, unit: Image, protocol: ProtocolCard, device: str, *, low_memory: bool = False) -> None:
        self.unit, self.protocol, self.device = unit, protocol, device
        self._low_memory = low_memory
        self._mu: Array | None = None
        self._observers: dict[type, Observer] = {}

    @cached_property
    def linear(self) -> Array:
        """`unit` on the device."""
        return self._move_to_device(self.unit)

    @property
    def mu(self) -> Array:
        """The mu-law encoding of `linear`, which is cached until HDR-VDP needs the memory."""
        if self._mu is None:
            (self._mu,) = map_strips(lambda strip: [metrics.mu_law(strip)], self.linear)
        return self._mu

    @property
    def nits(self) -> Array:
        """`linear` in cd/m2."""
        return self.linear * self.protocol.nits

    def compute_hdr_vdp(self, observer_type: type[Observer], test: Self) -> float:
        """Compute the quality of `test` with this image as the reference."""
        return self._get_observer(observer_type, test).quality(test._build_vdp_input())

    def compute_visibility(self, test: Self) -> Array:
        """Compute HDR-VDP 2.2's P_map of `test` with this image as the reference."""
        return self._get_observer(metrics.HdrVdp2, test).visibility(test._build_vdp_input())

    def _get_observer[T: Observer](self, observer_type: type[T], test: Self) -> T:
        if isinstance(cached := self._observers.get(observer_type), observer_type):
            return cached
        if self._low_memory:
            self._mu = test._mu = None
        observer = observer_type(
            self._build_vdp_input(),
            "sRGB-display" if self.protocol.vdp_input == "display" else "rgb-bt.709",
            self.protocol.ppd,
            scale=self.protocol.nits if self.protocol.vdp_input == "nits" else 1,
            reusable=not self._low_memory,
        )
        if not self._low_memory:
            self._observers[observer_type] = observer
        return observer

    def _build_vdp_input(self) -> Array:
        if self.protocol.vdp_input == "percentiles":
            return self._move_to_device(_stretch_percentiles(self.unit))
        return self.linear

    def _move_to_device(self, image: Image) -> Array:
        if self.device == "cpu":
            return image
        import torch

        return torch.from_numpy(image).to(self.device)


def _stretch_percentiles(image: Image) -> Image:
    rank = max(1, int(_TAIL_FRACTION * image.size + 0.5))
    tail_indices = [rank - 1, -rank]
    low, high = np.partition(image, tail_indices, axis=None)[tail_indices].tolist()
    scale = (_HIGH_NITS - _LOW_NITS) / (high - low + _SPAN_EPSILON)
    stretched: Image = np.maximum((image - low) * scale + _LOW_NITS, 0)
    return stretched
