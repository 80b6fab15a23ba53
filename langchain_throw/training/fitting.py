"""Fit a head so that the product of a solution's step scores predicts whether it is right."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch.nn.functional import logsigmoid

from langchain_throw.evaluation import records
from langchain_throw.evaluation.columns import Problem
from langchain_throw.scorers.head import STATISTICS, Weights
from langchain_throw.training.samples import Solution

# Weight decay on standardised features, against a loss that is summed over solutions.
_STATE_PENALTY = 500.0
_STATISTIC_PENALTY = 1.0
_ITERATIONS = 60

StepLogits = Callable[[torch.Tensor], torch.Tensor]
"""From the features of steps, the log-odds of their scores."""


@dataclass(frozen=True)
class Siblings:
    """The solutions to one problem."""

    features: list[torch.Tensor]
    """Each solution's, one row a step."""
    is_right: torch.Tensor

    @classmethod
    def graded(cls, solutions: Sequence[Solution], problem: Problem) -> Siblings:
        grades = [records.is_right(each.answer, problem) for each in solutions]
        return cls([each.features for each in solutions], torch.tensor(grades))

    def scores(self, logits_of: StepLogits) -> torch.Tensor:
        return torch.stack([logits_of(steps).sigmoid().prod() for steps in self.features])


class Loss:
    """The log loss of the solutions' scores, summed."""

    def __init__(self, problems: Sequence[Siblings]) -> None:
        lengths = [len(steps) for each in problems for steps in each.features]
        self._solution_of_step = torch.repeat_interleave(torch.tensor(lengths))
        self._is_right = torch.cat([each.is_right for each in problems])

    def __call__(self, step_logits: torch.Tensor) -> torch.Tensor:
        return -torch.where(self._is_right, *self.log_chances(step_logits)).sum()

    def log_chances(self, step_logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Of each solution's being right, and of its being wrong."""
        log_right = step_logits.new_zeros(len(self._is_right))
        log_right = log_right.index_add(0, self._solution_of_step, logsigmoid(step_logits))
        log_right = log_right.clamp(max=-1e-6)
        return log_right, torch.log(-torch.expm1(log_right))


def fit_weights(problems: Sequence[Siblings], loss_kind: type[Loss] = Loss) -> Weights:
    solutions = [steps for each in problems for steps in each.features]
    features = torch.cat(solutions).float()
    loss_of = loss_kind(problems)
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
        total = weight.square().sum() + loss_of(features @ weight + bias)
        total.backward()
        return total.detach()

    optimizer.step(loss)
    unscaled = weight.detach() / scale
    return Weights(unscaled, bias.detach() - unscaled @ mean)
