"""The parts that every strategy is made of."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence

from langchain_throw.answers.extraction import without_request
from langchain_throw.answers.thinking import split_thinking
from langchain_throw.search.branches import Branch, rank
from langchain_throw.search.commands import Command, Extend, Fork, Pause, Stop
from langchain_throw.search.events import (
    Event,
    Expanded,
    Pruned,
    PruneReason,
    Scored,
    Selected,
    StageStarted,
    snapshot,
)
from langchain_throw.search.selection import Selection

Bound = Callable[[Sequence[Branch]], list[Branch]]
"""Picks the open branches to stop now."""


def expand(parents: Sequence[Branch], ways: int) -> Generator[Command | Event, None, list[Branch]]:
    forks = []
    for parent in parents:
        children = [parent.fork(index) for index in range(ways)]
        yield Fork(parent, children)
        yield Expanded(snapshot([parent])[0], snapshot(children))
        forks += children
    return forks


def run_stage(
    stage: int, branches: Sequence[Branch], limit: float, selection: Selection, bound: Bound | None
) -> Generator[Command | Event, None, bool]:
    """Run the open branches to `limit` tokens; return whether the bound stopped any."""
    if not (entrants := still_open(branches)):
        return False
    yield StageStarted(stage, snapshot(entrants))
    bounded = False
    while True:
        if bound and (needless := bound(branches)):
            bounded = True
            yield from prune(needless, "bound")
        if not (running := [branch for branch in still_open(entrants) if branch.length < limit]):
            break
        yield Extend(running, limit, _next_chance(branches, selection) if bound else "never")
    yield Scored(stage, snapshot(entrants))
    return bounded


def _next_chance(branches: Sequence[Branch], selection: Selection) -> Pause:
    """When the bound could next act. Before there is an answer to beat, no score can trigger it."""
    has_answer = any(branch.vote is not None for branch in branches)
    return "at_step" if has_answer and selection.weighted else "at_finish"


def finish(
    stage: int, branches: Sequence[Branch], selection: Selection, early_stop: bool, bounded: bool
) -> Iterator[Command | Event]:
    bound: Bound | None = (lambda seen: selection.needless(seen, 1)) if early_stop else None
    bounded |= yield from run_stage(stage, branches, math.inf, selection, bound)
    winner, confidence = selection.choose(branches) or (_best_attempt(branches), 0.0)
    yield Selected(
        winner=snapshot([winner])[0],
        solution=_reply(winner),
        answer=winner.answer,
        confidence=0.0 if winner.answer is None else confidence,
        stop_reason="no_answer" if winner.answer is None else "bound" if bounded else "completed",
    )


def _reply(winner: Branch) -> str:
    return without_request(split_thinking(winner.text)[1], winner.answer is not None).strip()


def _best_attempt(branches: Sequence[Branch]) -> Branch:
    ranked = sorted(branches, key=rank)
    finished = (branch for branch in ranked if branch.status == "finished")
    return next(finished, None) or max(ranked, key=lambda branch: branch.length)


def prune(branches: Sequence[Branch], reason: PruneReason) -> Iterator[Command | Event]:
    if branches:
        yield Stop(branches, withdraws=reason == "truncation")
        yield Pruned(snapshot(branches), reason)


def still_open(branches: Sequence[Branch]) -> list[Branch]:
    return [branch for branch in branches if branch.is_open]
