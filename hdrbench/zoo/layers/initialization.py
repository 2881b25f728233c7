"""Weight initializations that make a layer compute a known function."""

import torch
from torch import nn
from torch.nn import functional as F

from hdrbench.zoo.network import GAMMA

_KNOTS = (0.02, 0.05, 0.1, 0.18, 0.3, 0.46, 0.64, 0.82, 1.0)


@torch.no_grad()
def initialize_as_linearization(first: nn.Conv2d, last: nn.Conv2d, *, slope: float, headroom: float) -> None:
    """Make `sigmoid(last(leaky_relu(first(x), slope)))` approximate `x ** 2.2 / headroom`.

    Both layers are 3x3. The approximation is piecewise linear, and uses nine of `first`'s features for each colour.
    """
    knots, knot_count = torch.tensor(_KNOTS), len(_KNOTS)
    codes = torch.linspace(0.01, 1, 400)
    gains = 2 / knots.sqrt()
    basis = F.pad(F.leaky_relu((knots - codes[:, None]) * gains, slope), (0, 1), value=1)
    coefficients = (torch.linalg.pinv(basis.double()) @ torch.logit(codes.double() ** GAMMA / headroom)).float()
    first.weight[: 3 * knot_count] = 0
    last.weight.zero_()
    for colour in range(3):
        features = slice(colour * knot_count, (colour + 1) * knot_count)
        first.weight[features, colour, 1, 1] = -gains
        last.weight[colour, features, 1, 1] = coefficients[:-1]
    if first.bias is not None and last.bias is not None:
        first.bias[: 3 * knot_count] = (knots * gains).repeat(3)
        last.bias[:] = coefficients[-1]


@torch.no_grad()
def initialize_as_identity(layer: nn.Conv2d, offset: int = 0) -> None:
    """Make `layer` copy its input channels, starting at channel `offset`."""
    for parameter in layer.parameters():
        parameter.zero_()
    nn.init.dirac_(layer.weight[:, offset : offset + layer.out_channels])
