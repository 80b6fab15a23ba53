"""THROW's settings, and the values that the paper gives them."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from langchain_throw.errors import InputError

PaperRow = Literal["1.5b-math500", "1.5b-amc-aime", "3b-math500", "3b-amc-aime"]

# Until a solution has finished, nothing says how long one is. A token budget keeps up to this
# share for it.
RESERVED_SHARE = 0.75

# Table A-1: (t_th, K_easy, K_hard, b) by the size of the Qwen2.5 policy, the problems and N.
_TABLE_A1: dict[PaperRow, dict[int, tuple[float, int, int, int]]] = {
    "1.5b-math500": {8: (0.875, 4, 2, 2), 16: (0.875, 8, 4, 2), 32: (0.875, 16, 8, 2)},
    "1.5b-amc-aime": {8: (0.875, 4, 1, 2), 16: (0.75, 4, 8, 1), 32: (1.0, 4, 4, 2)},
    "3b-math500": {8: (1.0, 4, 4, 1), 16: (1.0, 8, 8, 1), 32: (0.75, 16, 4, 4)},
    "3b-amc-aime": {8: (0.5, 4, 1, 2), 16: (1.0, 4, 1, 2), 32: (1.0, 8, 8, 2)},
}


@dataclass(frozen=True)
class ThrowSettings:
    n: int
    hard_threshold: float
    """t_th"""
    k_easy: int
    k_hard: int
    branch_factor: int
    """b"""
    stage1_tokens: int = 350
    """L1"""
    score_threshold: float = 0.9
    """v_th"""

    def __post_init__(self) -> None:
        for name, kept in (("k_easy", self.k_easy), ("k_hard", self.k_hard)):
            if not 1 <= kept <= self.n:
                raise InputError(
                    f"{name}={kept} cannot be kept out of n={self.n} branches. "
                    f"Set {name} between 1 and {self.n}, or raise n."
                )

    def scaled_to(self, n: int) -> ThrowSettings:
        """The same shares of the branches kept, out of another N."""
        k_easy, k_hard = (math.ceil(k * n / self.n) for k in (self.k_easy, self.k_hard))
        return replace(self, n=n, k_easy=k_easy, k_hard=k_hard)

    def unforked(self) -> ThrowSettings:
        """For a policy that cannot fork: it keeps as many independent branches instead."""
        return replace(self, k_hard=min(self.n, self.k_hard * self.branch_factor), branch_factor=1)


@dataclass(frozen=True)
class WideningSettings:
    start_width: int = 2
    confidence: float = 0.7
    """The search ends when the leading answer is this likely to be right."""
    max_lead: int = 3
    """Or when it has this many more branches than any other: further ones would hardly turn it."""

    def __post_init__(self) -> None:
        if min(self.start_width, self.max_lead) < 1 or not 0 <= self.confidence <= 1:
            raise InputError("start_width and max_lead must be positive, and confidence in [0, 1].")


def paper_settings(n: int, row: PaperRow = "1.5b-math500") -> ThrowSettings:
    """Table A-1 where it has this N; elsewhere its first row, within a budget of N/2 branches."""
    budget = max(1, n // 2)
    generalised = (0.875, budget, max(1, n // 4), min(2, budget))
    return ThrowSettings(n, *_TABLE_A1[row].get(n, generalised))
