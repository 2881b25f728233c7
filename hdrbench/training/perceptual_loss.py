"""The VGG-19 feature loss of HDRFormer's paper."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from hdrbench.catalog.cards import WeightsCard
from hdrbench.catalog.registry import find_card
from hdrbench.catalog.weights import has_weights, require_weights
from hdrbench.errors import InputError
from hdrbench.inference.checkpoints import read_tensors
from hdrbench.training.losses import LossSettings

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class PerceptualLoss(nn.Module):
    """The mean absolute difference between two images' `features`, summed over the indices `layers`."""

    def __init__(self, features: nn.Sequential, layers: Sequence[int]) -> None:
        super().__init__()
        self.features, self.layers = features[: max(layers) + 1], set(layers)
        self.mean = nn.Buffer(torch.tensor(_IMAGENET_MEAN)[:, None, None])
        self.deviation = nn.Buffer(torch.tensor(_IMAGENET_DEVIATION)[:, None, None])

    def forward(self, prediction: Tensor, truth: Tensor) -> Tensor:
        """Compare two batches of RGB images, (B, 3, H, W) in [0, 1]."""
        prediction, truth = ((image - self.mean) / self.deviation for image in (prediction, truth))
        total = truth.new_zeros(())
        for index, layer in enumerate(self.features.children()):
            prediction, truth = layer(prediction), layer(truth)
            if index in self.layers:
                total = total + (prediction - truth).abs().mean()
        return total


def load_perceptual_loss(settings: LossSettings) -> PerceptualLoss:
    """Load VGG-19 from `settings.vgg_weights`, or from the `vgg19` card. Raises InputError if neither is available."""
    card = find_card(WeightsCard, "vgg19")
    path = Path(settings.vgg_weights) if settings.vgg_weights else has_weights(card) and require_weights(card)
    if not path:
        raise InputError("the perceptual loss needs VGG-19: run `hdrbench prepare vgg19`, or set loss.vgg_weights")
    return PerceptualLoss(load_vgg_features(path), settings.vgg_layers)


def load_vgg_features(path: Path) -> nn.Sequential:
    """Load torchvision's VGG-19 without its classifier. Raises InputError if `path` holds other weights."""
    from torchvision.models import vgg

    tensors, prefix = read_tensors(path), "features."
    features: nn.Sequential = vgg.make_layers(vgg.cfgs["E"])
    try:
        features.load_state_dict({key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)})
    except RuntimeError:
        raise InputError(f"{path} does not hold the weights of torchvision's VGG-19") from None
    return features.requires_grad_(False).eval()
