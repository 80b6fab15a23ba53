"""The decode loop. Every search that is running shares each of its rounds."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, ThreadPoolExecutor, wait

from langchain_throw.scheduling.search import Search
from langchain_throw.search.events import Event
from langchain_throw.search.protocols import Policy, Question, Scorer
from langchain_throw.search.strategies import Strategy


def run_searches(
    jobs: Iterable[tuple[Question, Strategy]],
    policy: Policy,
    scorer: Scorer,
    *,
    min_branches: int = 1,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> Generator[tuple[Search, Event], None, None]:
    """Yield each event with its search, which has a `result` from its `Selected` event on.

    The next job starts whenever fewer than `min_branches` are open, so the capacity that pruning
    frees goes to a waiting question. However the generator ends, all branches are released.
    """
    waiting = iter(jobs)
    running: list[Search] = []
    with ThreadPoolExecutor(thread_name_prefix="throw-answers") as comparisons:
        try:
            while not is_cancelled():
                if sum(search.open_branches for search in running) < min_branches:
                    if job := next(waiting, None):
                        running.append(Search(*job, policy, scorer))
                        continue
                    if not running:
                        return
                for search in running:
                    for event in search.resume():
                        yield search, event
                running = [search for search in running if search.result is None]
                _sample(running, policy)
                _score(running, scorer, comparisons)
                groupings = [search.grouping for search in running if search.grouping]
                if len(groupings) == len(running):
                    wait(groupings, return_when=FIRST_COMPLETED)
        finally:
            for search in running:
                search.close()


def _sample(searches: list[Search], policy: Policy) -> None:
    wanted = {search: search.wanted_tokens() for search in searches}
    owners = {branch: search for search, limits in wanted.items() for branch in limits}
    if owners:
        limits = {branch: wanted[search][branch] for branch, search in owners.items()}
        for branch, token in policy.advance(limits):
            owners[branch].add_token(branch, token)


def _score(searches: list[Search], scorer: Scorer, comparisons: Executor) -> None:
    taken = {search: search.take_steps() for search in searches}
    requests = [(branch, step.tokens) for steps in taken.values() for branch, step in steps]
    if requests:
        scores = iter(scorer.score(requests))
        for search, steps in taken.items():
            search.add_steps([(branch, step, next(scores)) for branch, step in steps], comparisons)
