"""The rules of `optimize="tokens"`: give up work that is unlikely to change the answer."""

from collections.abc import Sequence
from dataclasses import dataclass

from langchain_throw.search.branches import Branch
from langchain_throw.search.selection import Selection, Vote, lead_of_winner


@dataclass(frozen=True)
class BestFirstRules:
    width: int = 2
    """How many of the most promising branches advance at a time."""
    lead: int = 2
    """A vote ends when one answer has this many more branches than any other."""
    patience: float = 0.01
    """Each token that a branch has sampled counts this much beside the logarithm of its score.

    Tokens already spent cost nothing more, and an early answer lets the other rules act.
    """
    accept: float = 0.8
    """When the highest score wins, an answer that scores this much ends the search."""
    floor: float = 0.1
    """Once there is an answer, a branch that scores under this is dropped."""
    margin: float = 1.5
    """So is one that scores under this many times the answer's score."""

    def most_promising(self, branches: Sequence[Branch]) -> list[Branch]:
        """A branch with no step yet still has the score 1."""
        waiting = [branch for branch in branches if branch.is_open]
        waiting.sort(key=lambda branch: -branch.log_score - self.patience * branch.length)
        return waiting[: self.width]

    def unpromising(self, branches: Sequence[Branch], selection: Selection) -> list[Branch]:
        """Includes all that the selection's own bound would stop."""
        open_branches = [branch for branch in branches if branch.is_open]
        if (choice := selection.choose(branches)) is None:
            return []
        winner = choice[0]
        if isinstance(selection, Vote):
            lead = lead_of_winner(branches, selection)
            return open_branches if lead >= self.lead else selection.needless(branches, 1)
        if winner.score >= self.accept:
            return open_branches
        cut = max(self.floor, self.margin * winner.score)
        return [branch for branch in open_branches if branch.steps and branch.score <= cut]
