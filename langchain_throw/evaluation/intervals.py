"""Means over problems, with 95% intervals. Each problem counts once, however many seeds it ran."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

_Z = NormalDist().inv_cdf(0.975)


def accuracy_interval(grades: Sequence[float]) -> list[float]:
    """Wilson's interval, which stays honest near 0 and 1."""
    share, shrink = fmean(grades), _Z**2 / len(grades)
    centre = share + shrink / 2
    margin = math.sqrt(shrink * share * (1 - share) + shrink**2 / 4)
    return [max(0.0, (centre - margin) / (1 + shrink)), min(1.0, (centre + margin) / (1 + shrink))]


def difference_interval(differences: Sequence[float]) -> list[float]:
    """For paired differences of grades.

    Half a win, half a loss and a draw are added, as Agresti and Min do. Otherwise a few problems
    with no disagreement would claim that there is exactly no difference.
    """
    count = len(differences) + 2
    mean = math.fsum(differences) / count
    squares = math.fsum(each**2 for each in differences) + 1
    margin = _Z * math.sqrt(squares - count * mean**2) / count
    return [max(-1.0, mean - margin), min(1.0, mean + margin)]
