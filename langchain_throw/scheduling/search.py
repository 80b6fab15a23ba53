"""One search in progress: carries out its strategy's commands, and says what it needs for them."""

import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from langchain_throw.answers.thinking import split_thinking
from langchain_throw.errors import OutOfMemoryError, ThrowError
from langchain_throw.scheduling.budget import TokenBudget
from langchain_throw.scheduling.early_reply import EarlyReply
from langchain_throw.scheduling.jobs import Job, Report, Result, Usage
from langchain_throw.scheduling.pauses import PauseFinder
from langchain_throw.scheduling.steps import SampledStep, StepSplitter
from langchain_throw.scheduling.votes import read_votes
from langchain_throw.search import events
from langchain_throw.search.branches import Branch, Step
from langchain_throw.search.commands import Extend, Fork, Stop
from langchain_throw.search.confidence import trust_of
from langchain_throw.search.protocols import UNREAD, NewSteps, StepScore, text_of
from langchain_throw.search.selection import count_votes


@dataclass(frozen=True)
class NeedsRoom:
    """Resume with True to start the search."""


@dataclass(frozen=True)
class NeedsTokens:
    """Resume with (branch, token) pairs."""

    limits: dict[Branch, float]
    ahead: list[Branch]
    """To be sampled too, if the round has room."""


@dataclass(frozen=True)
class NeedsScores:
    """Resume with a score for each step."""

    steps: NewSteps


Need = NeedsRoom | NeedsTokens | NeedsScores | Future[Any]
Offload = Callable[[Callable[[], Any]], Future[Any]]
"""Starts a piece of work that must not hold up the decode loop."""

type _Coroutine[T] = Generator[Need, Any, T]


class Search:
    """The strategy sees steps in order of token position, however the tokens arrive.

    So load, drafts and batch-mates cannot change what it decides.
    """

    def __init__(self, job: Job, report: Callable[[Report], None], offload: Offload) -> None:
        self.job = job
        self.usage = Usage()
        self.held_bytes = job.prompt_tokens * job.token_bytes
        """The most KV memory so far: a cache keeps the room that it has grown to."""
        self._report, self._offload = report, offload
        self._branches = [
            Branch((i,), aggregate=job.scorer.aggregate) for i in range(job.strategy.n)
        ]
        self._budget = TokenBudget(job.token_budget, job.question.max_tokens)
        self._splitters: dict[Branch, StepSplitter] = {}
        self._errors: list[BaseException] = []
        self._ended: list[Branch] = []
        self._read_answer = cache(partial(job.read_answer, job.question.text))
        self._reply = EarlyReply()
        self._interruption: events.Interruption | None = None
        self.running_branches = 0
        """How many the strategy is extending. Others may be open, but waiting."""
        self._coroutine = self._run()
        self.need: Need | None = None
        """None once the search has ended."""
        self.resume()

    def resume(self, answer: Any = None) -> None:
        """Run to the next need. With no answer, the search only looks at the clock."""
        try:
            self.need = self._coroutine.send(answer)
        except StopIteration as ended:
            self.end(ended.value)
        except Exception as error:
            self.end(error)

    def end(self, outcome: Result | Exception) -> None:
        self.need = None
        self._coroutine.close()
        try:
            for branch in list(self._splitters):
                self._release(branch)
        finally:
            self._report(outcome)

    def _run(self) -> _Coroutine[Result]:
        while not self._is_overdue() and not (yield NeedsRoom()):
            pass
        started = time.monotonic()
        if self._is_overdue():
            yield from self._interrupt("timeout")
        else:
            self._start()
        classified = None
        for item in self.job.strategy.run(list(self._branches)):
            match item:
                case Extend():
                    yield from self._extend(item)
                case Fork(parent, children):
                    self._fork(parent, children)
                case Stop(branches, withdraws):
                    self._stop(branches, withdraws)
                case events.Selected():
                    selected = replace(item, stop_reason=self._interruption or item.stop_reason)
                    self._report(selected)
                case _:
                    classified = item if isinstance(item, events.Classified) else classified
                    self._report(item)
        return self._result(selected, classified, time.monotonic() - started)

    def _start(self) -> None:
        job = self.job
        job.policy.start(job.question, self._branches, job.scorer.feature_layers, job.deadline)
        self._splitters = {branch: StepSplitter(job.scorer.separator) for branch in self._branches}
        job.scorer.start(job.question, self._branches)

    def _extend(self, command: Extend) -> _Coroutine[None]:
        for branch in command.branches:
            branch.is_entrant = True
        if limits := self._budget.grant(command, self._branches):
            pauses = PauseFinder.of(command, self._splitters, self.job.scorer.cost, limits)
        elif limits := self._budget.grant_reserve(self._branches):
            for branch in limits:
                branch.is_entrant = True
            # Sharing the rest equally would leave all unfinished, so a few run to their end.
            splitters = {branch: self._splitters[branch] for branch in limits}
            pauses = PauseFinder(splitters, limits, "never", is_tentative=False)
        else:
            return (yield from self._interrupt("token_budget"))
        self.running_branches = len(limits)
        while (ends := pauses.ends()) is None:
            if self._is_overdue():
                return (yield from self._interrupt("timeout"))
            self._account_for_memory()
            for branch, token in (yield NeedsTokens(pauses.wanted(), self._ahead(command))) or ():
                self.usage.policy_tokens += token.count
                self._splitters[branch].add(token)
        yield from self._advance_to(ends)
        has_ending = not all(branch.is_open for branch in limits)
        if self.job.reports_progress or (self.job.reports_endings and has_ending):
            self._report(events.Advanced(events.snapshot(limits)))
        if self.job.reports_text and (wrote := self._reply.more(self._branches)):
            self._report(wrote)

    def _ahead(self, command: Extend) -> list[Branch]:
        """Their tokens wait unseen until the strategy starts them, and so change no decision."""
        if not self.job.samples_ahead:
            return []
        upcoming = command.upcoming[: self.job.most_branches - len(command.branches)]
        return [branch for branch in upcoming if not self._splitters[branch].has_ended]

    def _account_for_memory(self) -> None:
        if not self.job.token_bytes:
            return
        tokens = self.job.prompt_tokens + sum(each.length for each in self._splitters.values())
        self.held_bytes = max(self.held_bytes, tokens * self.job.token_bytes)
        if self.held_bytes > self.job.kv_budget:
            raise OutOfMemoryError(
                f"This question alone needs more than the KV budget of "
                f"{self.job.kv_budget / 1e9:.3g} GB. Raise kv_cache_gb, or lower n or max_tokens."
            )

    def _advance_to(self, ends: dict[Branch, int]) -> _Coroutine[None]:
        """Score the steps up to these positions, and read the answers of branches that finish."""
        self.usage.depth += max((end - branch.length for branch, end in ends.items()), default=0)
        steps = []
        for branch, end in ends.items():
            branch.length, complete = end, self._splitters[branch].complete
            while complete and complete[0].ends_at <= end:
                steps.append((branch, complete.popleft()))
        if not steps:
            return
        scores = yield from self._score([(branch, step.tokens) for branch, step in steps])
        for (branch, step), score in zip(steps, scores, strict=True):
            self._add_step(branch, step, score)
        # One failure leaves the other branches running. If all fail, so would any further one.
        if self._errors and all(b.finish_reason == "error" for b in self._branches if b.length):
            raise self._errors[0]
        # A solution that was cut off may end in half a number.
        if ended := [branch for branch in ends if branch.finish_reason == "stop"]:
            # In order of length, so that when the scorer is called cannot change which was first.
            self._ended += sorted(ended, key=lambda branch: branch.length)
            counting = self._offload(
                partial(read_votes, self.job.question.text, self._ended, self._read_answer)
            )
            while not counting.done():
                yield counting
            for branch, (answer, vote) in counting.result().items():
                branch.answer, branch.vote = answer, vote

    def _score(self, steps: NewSteps) -> _Coroutine[Sequence[StepScore]]:
        scorer = self.job.scorer
        if scorer.cost != "free" and self._is_overdue():
            self._interruption = "timeout"
            return [UNREAD] * len(steps)
        self.usage.prm_calls += 1
        if scorer.cost != "whole_solutions":
            return (yield NeedsScores(steps))
        started, scoring = time.monotonic(), self._offload(partial(scorer.score, steps))
        while not (scoring.done() or self._is_overdue()):
            yield scoring
        self.usage.prm_seconds += time.monotonic() - started
        return scoring.result() if scoring.done() else (yield from self._score(steps))

    def _add_step(self, branch: Branch, step: SampledStep, score: StepScore) -> None:
        if not 0 <= score.value <= 1:
            raise ThrowError(
                f"The PRM gave a step the score {score.value}, which is not in [0, 1]. "
                "If it runs in float16, set its dtype to 'bfloat16' or 'float32'."
            )
        self.usage.prm_tokens += score.tokens_read
        self.usage.unscored_steps += score.is_unread
        calculations = tuple(token.calculation for token in step.tokens if token.calculation)
        text = text_of(step.tokens)
        branch.add_step(Step(text, score.value, step.length, score.is_unread, calculations))
        if finish_reason := step.tokens[-1].end:
            branch.status, branch.finish_reason = "finished", finish_reason
            self._release(branch)
        if error := step.tokens[-1].error:
            self._errors.append(error)

    def _interrupt(self, reason: events.Interruption) -> _Coroutine[None]:
        """Close every branch, so that the strategy goes straight on to choose among them."""
        self._interruption = reason
        started = {branch: each for branch, each in self._splitters.items() if branch.is_entrant}
        yield from self._advance_to(
            {b: each.length for b, each in started.items() if each.has_ended}
        )
        for branch, splitter in started.items():
            branch.tail, branch.length = splitter.unseen_text, splitter.length
        if cut_short := [branch for branch in self._branches if branch.is_open]:
            self._stop(cut_short)
            self._report(events.Pruned(events.snapshot(cut_short), reason))

    def _is_overdue(self) -> bool:
        return time.monotonic() >= self.job.deadline

    def _fork(self, parent: Branch, children: Sequence[Branch]) -> None:
        self._branches += children
        for child in children:
            self.job.policy.fork(parent, child)
            self._splitters[child] = self._splitters[parent].fork(parent.length)
            self.job.scorer.fork(parent, child)
        parent.status, parent.is_entrant = "forked", False
        self._release(parent)

    def _stop(self, branches: Sequence[Branch], withdraws: bool = False) -> None:
        for branch in branches:
            branch.status = "pruned"
            branch.is_entrant &= not withdraws
            self._release(branch)

    def _release(self, branch: Branch) -> None:
        if self._splitters.pop(branch, None):
            self.job.policy.release(branch)
            self.job.scorer.release(branch)

    def _result(
        self, selected: events.Selected, classified: events.Classified | None, seconds: float
    ) -> Result:
        winner = next(b for b in self._branches if b.path == selected.winner.path)
        if self._errors and winner.vote is None:
            raise self._errors[0]
        votes = count_votes([branch for branch in self._ended if branch.answer is not None])
        return Result(
            solution=selected.solution,
            thinking=split_thinking(winner.text)[0],
            calculations=winner.calculations,
            answer=selected.answer,
            confidence=selected.confidence,
            trust=trust_of(selected.confidence),
            votes=dict(votes.most_common()),
            agreeing=votes.get(winner.vote or "", 0),
            declined=sum(b.vote is not None and b.answer is None for b in self._ended),
            difficulty=classified.difficulty if classified else None,
            indicator=classified.indicator if classified else None,
            stop_reason=selected.stop_reason,
            finish_reason=winner.finish_reason or "length",
            prompt_tokens=self.job.prompt_tokens,
            solution_tokens=winner.length,
            seconds=seconds,
            seed=self.job.question.seed,
            usage=self.usage,
            branches=self._branches,
            errors=self._errors,
        )
