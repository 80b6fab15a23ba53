"""Guess a branch's next tokens from the question, its siblings, and the model's habits."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from langchain_throw.policies.draft_tables import DraftTable, Followers
from langchain_throw.runtime.batch import Guess

# By the length of a match, longest first: how many unseen followers to allow for, when judging
# the chance that one of its followers comes next.
_DOUBT = {12: 0.15, 6: 0.5, 4: 0.9, 3: 1.3, 2: 2.0, 1: 4.0}
_LONGEST_MATCH = max(_DOUBT)
_LONGEST_GUESS = 24


class NgramIndex:
    """What has followed each short run of tokens, in one question's texts."""

    def __init__(self, prompt: Sequence[int], table: DraftTable | None = None) -> None:
        self._table = table
        self._followers: dict[tuple[int, ...], dict[int, int]] = defaultdict(dict)
        for end in range(1, len(prompt)):
            self.add(prompt[max(0, end - _LONGEST_MATCH) : end], prompt[end])

    def add(self, before: Sequence[int], token: int) -> None:
        for run in {tuple(before[-length:]) for length in _DOUBT}:
            counts = self._followers[run]
            counts[token] = counts.get(token, 0) + 1

    def followers(self, before: tuple[int, ...]) -> Followers:
        """The chance that the question's own texts leave over is shared out by the table."""
        chances = dict(self._seen_after(before))
        rest = 1 - sum(chances.values())
        for token, chance in self._table.followers(before) if self._table else ():
            chances[token] = chances.get(token, 0) + rest * chance
        return [*chances.items()]

    def _seen_after(self, before: tuple[int, ...]) -> Followers:
        """The tokens that came after the longest match."""
        for length, doubt in _DOUBT.items():
            if length <= len(before) and (counts := self._followers.get(before[-length:])):
                total = sum(counts.values()) + doubt
                return [(token, count / total) for token, count in counts.items()]
        return []


class DraftSource(NamedTuple):
    ngrams: NgramIndex
    ids: Sequence[int]
    room: float
    """How many tokens may be guessed."""


def likeliest(sources: Sequence[DraftSource], rows: int, min_chance: float) -> list[list[Guess]]:
    """Share rows out among guesses. Chances fall as a guess grows, so it follows its own start."""
    drafts: list[list[Guess]] = [[] for _ in sources]
    endings = [tuple(source.ids[-_LONGEST_MATCH:]) for source in sources]
    candidates: list[tuple[float, int, Guess]] = []

    def grow(index: int, guess: Guess, chance: float) -> None:
        if len(guess) < min(sources[index].room, _LONGEST_GUESS):
            for token, share in sources[index].ngrams.followers(endings[index] + guess):
                if chance * share >= min_chance:
                    heapq.heappush(candidates, (-chance * share, index, (*guess, token)))

    for index in range(len(sources)) if rows > 0 else ():
        grow(index, (), 1.0)
    for _ in range(rows):
        if not candidates:
            break
        priority, index, guess = heapq.heappop(candidates)
        drafts[index].append(guess)
        grow(index, guess, -priority)
    return drafts
