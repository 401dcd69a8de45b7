"""Adam on all of a network's parameters as one vector, so that one call updates or copies them."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.optim.adam import adam

_ADAM = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0}


def in_order(network: nn.Module) -> list[nn.Parameter]:
    """Those of a round size first, so that they stay aligned for vector instructions."""
    return sorted(network.parameters(), key=lambda each: each.numel() % 32 != 0)


def gather(network: nn.Module) -> Tensor:
    """The vector. The network's parameters become views of it."""
    vector = parameters_to_vector(in_order(network)).detach()
    vector_to_parameters(vector, in_order(network))
    return vector


def first_moments(weights: Tensor) -> dict[str, Tensor]:
    zeros = {name: torch.zeros_like(weights) for name in ("mean", "square")}
    return zeros | {"updates": weights.new_zeros(())}


def flat_gradient(loss: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return torch.cat([each.ravel() for each in gradients])


def scales_of(network: nn.Module, scales: Mapping[Tensor, float]) -> Tensor | None:
    """Of each entry of the network's vector, unless they are all 1."""
    if set(scales.values()) <= {1}:
        return None
    return parameters_to_vector(torch.full_like(e, scales.get(e, 1.0)) for e in in_order(network))


def adam_step(
    weights: Tensor,
    gradient: Tensor,
    moments: Mapping[str, Tensor],
    rate: Tensor | float,
    limit: float,
    scales: Tensor | None,
) -> Tensor:
    """It gives the gradient's norm before it is clipped to `limit`, still on the device.

    With `scales`, Adam and clipping see each weight in units of its scale.
    """
    moved = weights if scales is None else torch.zeros_like(weights)
    norm: Tensor = (gradient if scales is None else gradient.mul_(scales)).norm()
    lists = [moved], [gradient], [moments["mean"]], [moments["square"]]
    adam(
        *lists,
        max_exp_avg_sqs=[],
        state_steps=[moments["updates"]],
        **_ADAM,  # type: ignore[arg-type]
        lr=rate,
        grad_scale=(norm / limit).clamp_(min=1) if limit else None,
        fused=True,
        capturable=weights.is_cuda,
        amsgrad=False,
        maximize=False,
    )
    if scales is not None:
        weights.addcmul_(moved, scales)
    return norm
