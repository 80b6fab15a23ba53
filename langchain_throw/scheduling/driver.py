"""The decode loop. Every search that is running shares each of its rounds."""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from typing import Any, cast

from langchain_throw.scheduling import capacity
from langchain_throw.scheduling.jobs import Job, Report, Result
from langchain_throw.scheduling.search import NeedsRoom, NeedsScores, NeedsTokens, Offload, Search
from langchain_throw.search.events import Event
from langchain_throw.search.protocols import POLL_SECONDS


def inline(work: Callable[[], Any], future: Future[Any] | None = None) -> Future[Any]:
    future = future or Future()
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)
    return future


def in_thread(work: Callable[[], Any]) -> Future[Any]:
    # A pool would refuse work once the main thread has ended, though other threads may still ask.
    future: Future[Any] = Future()
    threading.Thread(target=inline, args=(work, future), name="throw-side", daemon=True).start()
    return future


class Driver:
    """A waiting search starts whenever its policy has room for more branches and their memory.

    So the capacity that pruning frees goes to the next question.
    """

    def __init__(self, offload: Offload = in_thread) -> None:
        self.searches: list[Search] = []
        self._offload = offload

    @property
    def has_queue(self) -> bool:
        return bool(self.searches) and isinstance(self.searches[-1].need, NeedsRoom)

    def add(self, job: Job, report: Callable[[Report], None]) -> Search:
        self.searches.append(search := Search(job, report, self._offload))
        return search

    def admit(self) -> list[list[Search]]:
        """Start waiting searches in their order of arrival; return those running on each policy."""
        by_policy: dict[int, list[Search]] = defaultdict(list)
        full: set[int] = set()
        for search in self.searches:
            running = by_policy[policy := id(search.job.policy)]
            if isinstance(search.need, NeedsRoom):
                if policy not in full and not capacity.may_start(search, running):
                    full.add(policy)
                search.resume(policy not in full)
            if search.need and not isinstance(search.need, NeedsRoom):
                running.append(search)
        return list(by_policy.values())

    def run_round(self) -> None:
        groups = self.admit()
        running = [search for group in groups for search in group]
        growing = [search for group in groups for search in capacity.may_grow(group)]
        paused = set(running).difference(growing)
        for search in running:
            if isinstance(search.need, Future) or search in paused:
                search.resume()
        if sampling := [search for search in growing if isinstance(search.need, NeedsTokens)]:
            _serve(_sample, sampling, lambda job: job.policy)
        while scoring := [search for search in running if isinstance(search.need, NeedsScores)]:
            _serve(_score, scoring, lambda job: job.scorer)
        self.searches = [search for search in self.searches if search.need]
        if not sampling:
            side_work = [search.need for search in running if isinstance(search.need, Future)]
            wait(side_work, POLL_SECONDS, FIRST_COMPLETED)

    def close(self, error: Exception) -> None:
        for search in self.searches:
            if search.need:
                search.end(error)
        self.searches = []


def run_searches(
    jobs: Iterable[Job], offload: Offload = in_thread
) -> Generator[tuple[Job, Event | Result]]:
    """Drive jobs on this thread, taking each as there is room. The first failure is raised."""
    driver, waiting = Driver(offload), iter(jobs)
    reports: deque[tuple[Job, Report]] = deque()

    def add(job: Job) -> None:
        driver.add(job, lambda report: reports.append((job, report)))

    try:
        while True:
            while not driver.has_queue and (next_job := next(waiting, None)):
                add(next_job)
                driver.admit()
            if not driver.searches:
                return
            driver.run_round()
            while reports:
                job, report = reports.popleft()
                if isinstance(report, Exception):
                    raise report
                yield job, report
    finally:
        driver.close(CancelledError())


_Call = Callable[[Sequence[Search]], Sequence[Any]]
"""One call of a backend for several searches; gives the answer to each one's need."""


def _serve(call: _Call, searches: Sequence[Search], backend: Callable[[Job], object]) -> None:
    groups = defaultdict(list)
    for search in searches:
        groups[id(backend(search.job))].append(search)
    for group in groups.values():
        if not _try(call, group):
            # Find whose failure it is. Youngest first, so that freed memory can save the oldest.
            for search in reversed(group):
                _try(call, [search])


def _try(call: _Call, searches: Sequence[Search]) -> bool:
    """Return whether the searches have been dealt with: answered, or ended if one is alone."""
    try:
        answers = call(searches)
    except Exception as error:
        if len(searches) == 1:
            searches[0].end(error)
        return len(searches) == 1
    for search, answer in zip(searches, answers, strict=True):
        search.resume(answer)
    return True


def _sample(searches: Sequence[Search]) -> list[list[Any]]:
    started = time.monotonic()
    answers: list[list[Any]] = [[] for _ in searches]
    limits, owners = {}, {}
    needs = [cast(NeedsTokens, search.need) for search in searches]
    room = searches[0].job.free_branches - sum(len(need.limits) for need in needs)
    for need, answer in zip(needs, answers, strict=True):
        ahead = need.ahead[: max(0, room)]
        room -= len(ahead)
        wanted = need.limits | dict.fromkeys(ahead, math.inf)
        limits.update(wanted)
        owners.update(dict.fromkeys(wanted, answer))
    for branch, token in searches[0].job.policy.advance(limits):
        owners[branch].append((branch, token))
    for search in searches:
        search.usage.policy_seconds += time.monotonic() - started
    return answers


def _score(searches: Sequence[Search]) -> list[list[Any]]:
    started = time.monotonic()
    requests = [cast(NeedsScores, search.need).steps for search in searches]
    scores = iter(searches[0].job.scorer.score([step for steps in requests for step in steps]))
    for search in searches:
        search.usage.prm_seconds += time.monotonic() - started
    return [[next(scores) for _ in steps] for steps in requests]
