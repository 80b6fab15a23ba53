"""Read the answers of finished branches, and group the equal ones."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from langchain_throw.answers import extract_answer, same_answer
from langchain_throw.search.branches import Branch

# Tuning reads the same few solutions under hundreds of settings.
_extract_answer = lru_cache(maxsize=128)(extract_answer)
_same_answer = lru_cache(maxsize=1024)(same_answer)


def cast_ballots(branches: Sequence[Branch], votes: Counter[str]) -> None:
    for branch in branches:
        if (answer := _extract_answer(branch.text)) is not None:
            ballot = next((seen for seen in votes if _same_answer(seen, answer)), answer)
            branch.answer, branch.ballot = answer, ballot
            votes[ballot] += 1
