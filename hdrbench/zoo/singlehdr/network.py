"""SingleHDR's chain of dequantization, linearization, hallucination and refinement."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.layers.published_names import (
    convert_tensorflow_scope,
    has_tensorflow_names,
    rename_tensors,
    select_tensors,
)
from hdrbench.zoo.network import GlobalFeatureCache, Network
from hdrbench.zoo.singlehdr.hallucination import HallucinationNetwork
from hdrbench.zoo.singlehdr.linearization import (
    CURVE_COMPONENT_COUNT,
    CurveFeatureNetwork,
    InverseEmor,
    apply_curve,
)
from hdrbench.zoo.singlehdr.unet import UNet

_RESIZE_MULTIPLE, _BORDER_PIXELS = 64, 32
_CLIPPING_THRESHOLD = 0.88

_REFINED_CHECKPOINT = "ckpt_deq_lin_hal_ref"
_SCOPES = {  # TensorFlow scope: (module, the synthetic variant's checkpoint directory)
    "Dequantization_Net": ("dequantization", "ckpt_deq"),
    "crf_feature_net": ("curve_features", "ckpt_lin"),
    "ae_invcrf_decode_net/dense": ("curve_coefficients", "ckpt_lin"),
    "Hallucination_Net": ("hallucination", "ckpt_hal"),
    "Refinement_Net": ("refinement", _REFINED_CHECKPOINT),
}
_PUBLISHED_NAMES = {
    r"^(\w+)\.conv2d\.": r"\1.convs.0.",
    r"^(\w+)\.conv2d_(\d+)": r"\1.convs.\2",
    r"\.res(\d\w)_(branch\w+)": r".blocks.\1.\2.0",
    r"\.bn(\d\w)_(branch\w+)": r".blocks.\1.\2.1",
    r"\.BatchNorm": "",
    r"\.encoder\.h6\.conv": ".latent_conv",
    r"\.encoder\.h6\.batch_norm": ".latent_norm",
    r"\.decoder\.h7\.conv2d": ".output_conv",
    r"\.decoder\.h7\.batch_norm": ".output_norm",
    r"\.decoder\.h7\.fuse_skip_connection": ".output_fusion",
    **{rf"\.h{index + 2}\.fuse_skip_connection": f".{index}.fusion" for index in range(5)},
    **{rf"\.h{index + 1}\.": f".{index}." for index in range(5)},
    r"\.decon2d\.batch_norm_dc": ".norm",
    r"\.decon2d": ".conv",
}


def _resize_bicubic(image: Tensor, size: tuple[int, int]) -> Tensor:
    result: Tensor = F.interpolate(image, size, mode="bicubic", align_corners=False)
    return result


def _pad_symmetrically(image: Tensor) -> Tensor:
    """Mirror the border on all sides, including the edge pixel, which torch's `reflect` leaves out."""
    for axis in (2, 3):
        first, last = image.narrow(axis, 0, _BORDER_PIXELS), image.narrow(axis, -_BORDER_PIXELS, _BORDER_PIXELS)
        image = torch.cat([first.flip(axis), image, last.flip(axis)], axis)
    return image


class SingleHDR(Network):
    """SingleHDR. An output of 1 is the input's clipping level; the final bicubic resize can undershoot 0.

    Args:
        refinement: Include the refinement network, with which the authors fine-tuned all networks on HDR-Real.
    """

    multiple = 32
    overlap = 192
    floats_per_pixel = 480

    def __init__(self, refinement: bool = True) -> None:
        super().__init__()
        self.dequantization = UNet(3, bottleneck_width=256)
        self.curve_features, self.curve_coefficients = CurveFeatureNetwork(), nn.Linear(512, CURVE_COMPONENT_COUNT)
        self.inverse_emor, self.curve_cache = InverseEmor(), GlobalFeatureCache()
        self.hallucination = HallucinationNetwork()
        self.refinement = UNet(9, bottleneck_width=128) if refinement else None

    def convert_state_dict(self, published: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Take each network from its own checkpoint. The two variants share names, but not values."""
        if not has_tensorflow_names(published):
            return dict(published)
        tensors = dict(published)  # This keeps the inverse EMoR basis.
        for scope, (module, synthetic_checkpoint) in _SCOPES.items():
            checkpoint = synthetic_checkpoint if self.refinement is None else _REFINED_CHECKPOINT
            variables = convert_tensorflow_scope(published, f"{checkpoint}:{scope}")
            variables = variables or convert_tensorflow_scope(published, scope)
            tensors |= rename_tensors(
                {f"{module}.{name}": value for name, value in variables.items()}, _PUBLISHED_NAMES
            )
        return select_tensors(tensors, self.state_dict())

    def preprocess(self, frames: Tensor) -> Tensor:
        """Resize both sides up to a multiple of 64 and add a mirrored border, as the official test script does."""
        height, width = (
            (side + _RESIZE_MULTIPLE - 1) // _RESIZE_MULTIPLE * _RESIZE_MULTIPLE for side in frames.shape[3:]
        )
        return _pad_symmetrically(_resize_bicubic(frames[:, 0], (height, width)))[:, None]

    def postprocess(self, image: Tensor, input_size: tuple[int, int]) -> Tensor:
        return _resize_bicubic(image[..., _BORDER_PIXELS:-_BORDER_PIXELS, _BORDER_PIXELS:-_BORDER_PIXELS], input_size)

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        image = frames[:, 0].contiguous(memory_format=torch.channels_last)
        dequantized = (image + torch.tanh(self.dequantization(image))).clamp(0, 1)
        curve = self.curve_cache(self.inverse_emor(self.curve_coefficients(self.curve_features(dequantized))))
        linear = apply_curve(curve, dequantized)
        opacity = ((linear.amax(1, keepdim=True) - _CLIPPING_THRESHOLD) / (1 - _CLIPPING_THRESHOLD)).clamp(0, 1)
        blended = linear + opacity * F.relu(self.hallucination(linear))
        if self.refinement is None:
            return blended
        return F.relu(blended + self.refinement(torch.cat([blended, linear, dequantized], 1)))
