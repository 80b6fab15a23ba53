"""The driver on a thread of its own, so that calls from any thread or event loop share rounds."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from dataclasses import dataclass, field
from queue import SimpleQueue

from langchain_throw.errors import ThrowError
from langchain_throw.scheduling.driver import Driver
from langchain_throw.scheduling.jobs import Job, Report, Result
from langchain_throw.scheduling.search import Search
from langchain_throw.search.events import Event

_THREAD = "throw"
_EXITING = "The process is exiting."


@dataclass(eq=False)
class _Call:
    job: Job
    report: Callable[[Report], None]
    is_abandoned: Callable[[], bool] = lambda: False
    has_returned: bool = False
    is_from_daemon: bool = field(default_factory=lambda: threading.current_thread().daemon)


class Scheduler:
    """Events are handled by the caller, so a slow or failing handler holds up no other search.

    The thread lives only while there is work, and so keeps neither a model nor the process alive.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._arrivals: list[_Call] = []
        self._calls: set[_Call] = set()
        self._thread: threading.Thread | None = None
        self._is_serving = False

    def solve(self, job: Job, on_event: Callable[[Event], None] = lambda event: None) -> Result:
        with closing(self.stream(job)) as reports:
            while not isinstance(report := next(reports), Result):
                on_event(report)
        return report

    def stream(
        self, job: Job, is_abandoned: Callable[[], bool] = lambda: False
    ) -> Generator[Event | Result]:
        """The events, and last the result. Closing this stops the search before the next round."""
        reports: SimpleQueue[Report] = SimpleQueue()
        call = _Call(job, reports.put, is_abandoned)
        try:
            self._submit(call)
            while not isinstance(report := reports.get(), Result | Exception):
                yield report
        finally:
            call.has_returned = True
        yield _unwrap(report)

    async def astream(self, job: Job) -> AsyncGenerator[Event | Result]:
        reports: asyncio.Queue[Report] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def deliver(report: Report) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(reports.put_nowait, report)

        call = _Call(job, deliver, loop.is_closed)
        try:
            self._submit(call)
            while not isinstance(report := await reports.get(), Result | Exception):
                yield report
        finally:
            call.has_returned = True
        yield _unwrap(report)

    def settle(self) -> None:
        """If no caller is waiting, wait for the thread to let go of the models."""
        while (thread := self._thread) and thread.is_alive():
            with self._lock:
                if not all(call.has_returned for call in self._calls):
                    return
            thread.join(0.01)

    def _submit(self, call: _Call) -> None:
        if call.is_from_daemon and _is_exiting():
            raise ThrowError(_EXITING)
        with self._lock:
            self._arrivals.append(call)
            self._calls.add(call)
            if not self._is_serving:
                # Not a daemon: one that is killed inside torch at exit aborts the process.
                self._thread = threading.Thread(target=self._serve, name=_THREAD, daemon=False)
                self._thread.start()
                self._is_serving = True

    def _serve(self) -> None:
        driver = Driver()
        searches: dict[_Call, Search] = {}
        while True:
            with self._lock:
                arrivals, self._arrivals = self._arrivals, []
                searches = {call: search for call, search in searches.items() if search.need}
                self._calls = {*searches, *arrivals}
                if not self._calls:
                    self._is_serving = False
                    return
            try:
                searches |= {call: driver.add(call.job, call.report) for call in arrivals}
                for call, search in searches.items():
                    if search.need and (call.has_returned or call.is_abandoned()):
                        search.end(CancelledError())
                    elif search.need and call.is_from_daemon and _is_exiting():
                        search.end(ThrowError(_EXITING))
                driver.run_round()
            except BaseException as error:  # No caller may be left waiting for ever.
                driver.close(error if isinstance(error, Exception) else ThrowError(repr(error)))


def _is_exiting() -> bool:
    """Whether only our own threads keep the process alive, which a daemon's calls must not."""
    if threading.main_thread().is_alive():
        return False
    threads = threading.enumerate()
    return all(each.daemon or each.name == _THREAD or not each.is_alive() for each in threads)


def _unwrap(outcome: Result | Exception) -> Result:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
