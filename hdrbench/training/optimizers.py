"""AdamW, alone or with Muon for the weight matrices, under one learning-rate schedule."""

from collections import defaultdict
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from hdrbench.catalog.cards import PositiveFloat, Record

_MOMENTUM = 0.95
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_ADAM_UPDATE_RMS = 0.2
_MIN_MUON_CHANNELS = 7  # narrower layers, such as those that read or write RGB, stay with AdamW

NonNegativeFloat = Annotated[float, Field(ge=0)]
Beta = Annotated[float, Field(ge=0, lt=1)]


class OptimizerSettings(Record):
    """The `[optimiser]` table of a recipe."""

    name: Literal["adam", "muon"] = "adam"
    rate: PositiveFloat = 1e-4
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    epsilon: NonNegativeFloat = 1e-8
    weight_decay: NonNegativeFloat = 0
    clip: float = 0
    """The maximum norm of the gradient. 0 disables clipping."""


class Schedule(Record):
    """The `[schedule]` table of a recipe."""

    warmup: Annotated[int, Field(ge=0)] = 0
    """The number of steps over which the rate rises."""
    decay: NonNegativeFloat = 0
    """The final fraction of the budget over which the rate falls linearly to 0."""
    stair: NonNegativeFloat = 0
    """If positive, the rate falls only at multiples of this fraction of the budget."""

    def compute_rate_factor(self, step: int, progress: float) -> float:
        """Return the factor of the learning rate at `step`, when the fraction `progress` of the budget is spent."""
        if self.stair:
            progress = int(progress / self.stair + 1e-9) * self.stair
        return min(1, (step + 1) / (self.warmup + 1), (1 - progress) / self.decay if self.decay else 1)


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon` extended to convolution kernels, and in float32: bfloat16 is much slower on most CPUs."""

    def __init__(self, parameters: list[nn.Parameter], rate: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        weights_by_shape = defaultdict(list)  # batching matrices reduces the number of GPU kernel launches
        for weight in group["params"]:
            if weight.grad is not None:
                weights_by_shape[weight.shape].append(weight)
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
        for weights in weights_by_shape.values():
            gradients = [weight.grad for weight in weights]
            momenta = [self.state[weight]["momentum"] for weight in weights]
            torch.foreach.lerp_(momenta, gradients, 1 - _MOMENTUM)
            nesterov_momenta = torch.stack(torch.foreach.lerp(gradients, momenta, _MOMENTUM))
            matrices = nesterov_momenta.flatten(2)
            updates = _orthogonalize(matrices).reshape(nesterov_momenta.shape)
            update_scale = _ADAM_UPDATE_RMS * max(matrices.shape[1:]) ** 0.5
            torch.foreach.mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch.foreach.sub_(weights, updates.unbind(), alpha=group["lr"] * update_scale)


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of each matrix of a batch near 1, by Newton-Schulz steps (Jordan et al., 2024)."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


class Optimizer:
    """The optimizers that `settings` select for the parameters of `network`, with gradient clipping."""

    def __init__(self, network: nn.Module, settings: OptimizerSettings) -> None:
        self._settings = settings
        self._parameters = list(network.parameters())
        uses_muon = settings.name == "muon"
        muon_parameters, adam_parameters = list[nn.Parameter](), list[nn.Parameter]()
        for parameter in self._parameters:
            is_matrix = parameter.ndim in (2, 4) and min(parameter.shape[:2]) >= _MIN_MUON_CHANNELS
            (muon_parameters if uses_muon and is_matrix else adam_parameters).append(parameter)
        adam_decay = 0 if uses_muon else settings.weight_decay
        self._optimizers: list[torch.optim.Optimizer] = []
        if adam_parameters:
            self._optimizers.append(
                torch.optim.AdamW(
                    adam_parameters, settings.rate, settings.betas, settings.epsilon, adam_decay, fused=True
                )
            )
        if muon_parameters:
            self._optimizers.append(Muon(muon_parameters, settings.rate, settings.weight_decay))

    def step(self, rate_factor: float) -> bool:
        """Apply the gradients and clear them. Return False, and change nothing, if they are not finite."""
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        norm_value = norm.item()
        if not norm_value < torch.inf:
            return False
        if 0 < self._settings.clip < norm_value:
            nn.utils.clip_grads_with_norm_(self._parameters, self._settings.clip, norm)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = self._settings.rate * rate_factor
            optimizer.step()
        for parameter in self._parameters:
            parameter.grad = None
        return True

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self._optimizers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(state)
