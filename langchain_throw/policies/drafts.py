"""Guess a branch's next tokens from the question and from what it and its siblings have written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

_K = TypeVar("_K")

# By the length of a match, longest first: how many unseen followers to allow for, when judging
# the chance that its commonest follower comes next.
_DOUBT = {6: 0.4, 4: 0.9, 3: 1.3, 2: 2.0, 1: 5.0}
_LONGEST_MATCH = max(_DOUBT)
_LONGEST_DRAFT = 8
# Below this, a guess is not worth even a row that is nearly free.
_MIN_CHANCE = 0.2


class Phrases:
    """What has followed each short run of tokens, in one question's texts."""

    def __init__(self, prompt: Sequence[int]) -> None:
        self._followers: dict[tuple[int, ...], dict[int, int]] = defaultdict(dict)
        for end in range(1, len(prompt)):
            self.add(prompt[max(0, end - _LONGEST_MATCH) : end], prompt[end])

    def add(self, before: Sequence[int], token: int) -> None:
        for run in {tuple(before[-length:]) for length in _DOUBT}:
            counts = self._followers[run]
            counts[token] = counts.get(token, 0) + 1

    def guesses(self, before: Sequence[int], room: float) -> Iterator[tuple[float, int]]:
        """A draft's tokens, each with the chance that it and all before it are right."""
        text, chance = list(before[-_LONGEST_MATCH:]), 1.0
        for _ in range(int(min(room, _LONGEST_DRAFT))):
            runs = (tuple(text[-length:]) for length in _DOUBT if length <= len(text))
            if (run := next(filter(self._followers.__contains__, runs), None)) is None:
                return
            counts = self._followers[run]
            text.append(max(counts, key=counts.__getitem__))
            chance *= counts[text[-1]] / (sum(counts.values()) + _DOUBT[len(run)])
            if chance < _MIN_CHANCE:
                return
            yield chance, text[-1]


def likeliest(guesses: Mapping[_K, Iterator[tuple[float, int]]], rows: int) -> dict[_K, list[int]]:
    """Share spare rows out. Chances fall along a draft, so each gets a start of its own."""
    ranked = [(chance, key, token) for key, draft in guesses.items() for chance, token in draft]
    drafts = defaultdict(list)
    for _, key, token in sorted(ranked, key=lambda guess: -guess[0])[:rows]:
        drafts[key].append(token)
    return drafts
