"""Fit a head so that the product of a solution's step scores predicts whether it is right."""

from collections.abc import Sequence

import torch
from torch.nn.functional import logsigmoid

from langchain_throw.scorers.head import STATISTICS

# Weight decay on standardised features, against a loss that is summed over solutions.
_STATE_PENALTY = 500.0
_STATISTIC_PENALTY = 1.0
_ITERATIONS = 60


def fit_weights(
    solutions: Sequence[torch.Tensor], is_right: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The weight and the bias, from each solution's step features."""
    features, owners = _stack(solutions)
    spread, mean = torch.std_mean(features, dim=0)
    penalty = torch.full_like(mean, _STATE_PENALTY)
    penalty[-STATISTICS:] = _STATISTIC_PENALTY
    # With the penalty folded into the scale, one step size suits every weight.
    scale = (spread + 1e-3) * penalty.sqrt()
    features.sub_(mean).div_(scale)

    weight = torch.zeros_like(mean, requires_grad=True)
    bias = torch.tensor([2.0], requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=_ITERATIONS, line_search_fn="strong_wolfe"
    )

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        log_right = _sum_by(owners, logsigmoid(features @ weight + bias)).clamp(max=-1e-6)
        log_wrong = torch.log(-torch.expm1(log_right))
        total = weight.square().sum() - torch.where(is_right, log_right, log_wrong).sum()
        total.backward()
        return total.detach()

    optimizer.step(loss)
    unscaled = weight.detach() / scale
    return unscaled, bias.detach() - unscaled @ mean


def solution_scores(
    solutions: Sequence[torch.Tensor], weight: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    features, owners = _stack(solutions)
    return _sum_by(owners, logsigmoid(features @ weight + bias)).exp()


def auc(scores: torch.Tensor, is_right: torch.Tensor) -> float | None:
    """The chance that a right solution outscores a wrong one; None without one of each."""
    right, wrong = scores[is_right], scores[~is_right].sort().values
    if not len(right) or not len(wrong):
        return None
    beaten = torch.searchsorted(wrong, right) + torch.searchsorted(wrong, right, side="right")
    return beaten.sum().item() / (2 * len(right) * len(wrong))


def _stack(solutions: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """All steps' features, and the index of the solution that each belongs to."""
    owners = torch.repeat_interleave(torch.tensor([len(steps) for steps in solutions]))
    return torch.cat([*solutions]).float(), owners


def _sum_by(owners: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return values.new_zeros(int(owners[-1]) + 1).index_add(0, owners, values)
