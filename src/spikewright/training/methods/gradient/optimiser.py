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


def adam_step(
    weights: Tensor,
    gradient: Tensor,
    moments: Mapping[str, Tensor],
    rate: Tensor | float,
    limit: float,
) -> Tensor:
    """It gives the gradient's norm before it is clipped to `limit`, still on the device."""
    norm: Tensor = gradient.norm()
    lists = [weights], [gradient], [moments["mean"]], [moments["square"]]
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
    return norm
