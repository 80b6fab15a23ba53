"""How well a head scores the solutions to problems that it was not fitted on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch

from langchain_throw.training.fitting import Siblings, StepLogits, fit_weights

FOLDS = 5

Fit = Callable[[Sequence[Siblings]], StepLogits]


@dataclass(frozen=True)
class Report:
    problems: int
    solutions: int
    one_sample_accuracy: float
    highest_score_accuracy: float
    auc: float | None
    auc_within_problem: float | None

    @classmethod
    def of(cls, problems: Sequence[Siblings], scores: Sequence[torch.Tensor]) -> Report:
        grades = [each.is_right for each in problems]
        within = aucs_within(scores, grades)
        winners = (each[own.argmax()] for each, own in zip(grades, scores, strict=True))
        return cls(
            problems=len(problems),
            solutions=sum(map(len, grades)),
            # Later solutions are sampled only for the harder problems.
            one_sample_accuracy=fmean(each[:2].float().mean().item() for each in grades),
            highest_score_accuracy=fmean(map(bool, winners)),
            auc=auc(torch.cat([*scores]), torch.cat(grades)),
            auc_within_problem=fmean(within) if within else None,
        )


def held_out_heads(problems: Sequence[Siblings], fit: Fit = fit_weights) -> list[StepLogits]:
    """For each problem, a head that was fitted without it."""
    heads = [
        fit([each for index, each in enumerate(problems) if index % FOLDS != fold])
        for fold in range(FOLDS)
    ]
    return [heads[index % FOLDS] for index in range(len(problems))]


def cross_validate(problems: Sequence[Siblings], fit: Fit = fit_weights) -> list[torch.Tensor]:
    return [*map(Siblings.scores, problems, held_out_heads(problems, fit), strict=True)]


def aucs_within(scores: Iterable[torch.Tensor], grades: Iterable[torch.Tensor]) -> list[float]:
    """One for each problem that has both right and wrong solutions."""
    return [each for each in map(auc, scores, grades, strict=True) if each is not None]


def auc(scores: torch.Tensor, is_right: torch.Tensor) -> float | None:
    """The chance that a right solution outscores a wrong one; None without one of each."""
    right, wrong = scores[is_right], scores[~is_right].sort().values
    if not len(right) or not len(wrong):
        return None
    beaten = torch.searchsorted(wrong, right) + torch.searchsorted(wrong, right, side="right")
    return beaten.sum().item() / (2 * len(right) * len(wrong))
