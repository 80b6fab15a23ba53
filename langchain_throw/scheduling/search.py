"""One search in progress: carries out its strategy's commands on a policy and a scorer."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from langchain_throw.answers import extract_answer, same_answer
from langchain_throw.errors import ThrowError
from langchain_throw.scheduling.steps import SampledStep, StepSplitter
from langchain_throw.search.branches import Branch, Path, Step
from langchain_throw.search.commands import Extend, Fork, Stop
from langchain_throw.search.events import Classified, Difficulty, Event, Selected, StopReason
from langchain_throw.search.protocols import Policy, Question, Scorer, StepScore, Token
from langchain_throw.search.strategies import Strategy


@dataclass(frozen=True)
class Result:
    solution: str
    answer: str | None
    confidence: float
    difficulty: Difficulty | None
    indicator: float | None
    stop_reason: StopReason
    finish_reason: str
    """Whether the model ended the solution ("stop") or a limit did ("length")."""
    prompt_tokens: int
    solution_tokens: int
    policy_tokens: int
    prm_tokens: int
    seconds: float
    seed: int


class Search:
    """The strategy sees steps in order of token position, however the tokens arrive.

    So load, drafts and batch-mates cannot change what it decides.
    """

    def __init__(
        self, question: Question, strategy: Strategy, policy: Policy, scorer: Scorer
    ) -> None:
        self.question = question
        self.result: Result | None = None
        self.grouping: Future[None] | None = None
        """Set while answers are being compared, off the decode loop."""
        self._policy, self._scorer = policy, scorer
        self._started_at = time.perf_counter()
        self._policy_tokens = self._prm_tokens = 0
        self._classified: Classified | None = None
        self._extend: Extend | None = None
        self._ballots: list[str] = []
        self._finish_reasons: dict[Path, str] = {}

        branches = [Branch((index,)) for index in range(strategy.n)]
        self._prompt_tokens = policy.start(question, branches)
        scorer.start(question, branches)
        self._splitters = {branch: StepSplitter(scorer.separator) for branch in branches}
        self._strategy = strategy.run(branches)

    @property
    def open_branches(self) -> int:
        return len(self._splitters)

    def resume(self) -> Iterator[Event]:
        """If its last command is done, run the strategy until it asks for tokens again."""
        if self._extend or (self.grouping and not self.grouping.done()):
            return
        if self.grouping:
            self.grouping.result()
            self.grouping = None
        for item in self._strategy:
            match item:
                case Extend():
                    self._extend = item
                    return
                case Fork(parent, children):
                    self._fork(parent, children)
                case Stop(branches):
                    for branch in branches:
                        branch.status = "pruned"
                        self._release(branch)
                case _:
                    self._note(item)
                    yield item

    def wanted_tokens(self) -> dict[Branch, float]:
        """The branches to sample, with their limits; none while a step is ready to be seen."""
        if self._extend is None or self._next_position() is not None:
            return {}
        limit = self._extend.limit
        splitters = {branch: self._splitters[branch] for branch in self._extend.branches}
        return {b: limit for b, s in splitters.items() if not s.has_ended and s.length < limit}

    def add_token(self, branch: Branch, token: Token) -> None:
        self._policy_tokens += 1
        self._splitters[branch].add(token)

    def take_steps(self) -> list[tuple[Branch, SampledStep]]:
        """Complete the `Extend` command if it can be, and return the steps to score for it."""
        if self._extend is None or (position := self._next_position()) is None:
            return []
        branches, self._extend = self._extend.branches, None
        steps = []
        for branch in branches:
            branch.length = position
            complete = self._splitters[branch].complete
            if complete and complete[0].ends_at == position:
                steps.append((branch, complete.popleft()))
        return steps

    def add_steps(
        self, steps: Sequence[tuple[Branch, SampledStep, StepScore]], comparisons: Executor
    ) -> None:
        ended = []
        for branch, step, score in steps:
            if not 0 <= score.value <= 1:
                raise ThrowError(
                    f"The PRM gave a step the score {score.value}, which is not in [0, 1]. "
                    "If it runs in float16, set dtype to 'bfloat16' or 'float32'."
                )
            self._prm_tokens += score.tokens_read
            branch.add_step(Step(step.text, score.value))
            if finish_reason := step.tokens[-1].end:
                branch.status = "finished"
                self._finish_reasons[branch.path] = finish_reason
                self._release(branch)
                # A solution that was cut off may end in half a number.
                if finish_reason == "stop":
                    ended.append(branch)
        if ended:
            self.grouping = comparisons.submit(self._group_answers, ended)

    def close(self) -> None:
        for branch in list(self._splitters):
            self._release(branch)

    def _next_position(self) -> int | None:
        """Where the next step ends or the limit lies, once no branch can still come before it."""
        assert self._extend is not None
        splitters = [self._splitters[branch] for branch in self._extend.branches]
        step_ends = [s.complete[0].ends_at for s in splitters if s.complete]
        position = min([self._extend.limit, *step_ends])
        return int(position) if all(s.length >= position for s in splitters) else None

    def _group_answers(self, branches: Sequence[Branch]) -> None:
        for branch in branches:
            if (answer := extract_answer(branch.text)) is not None:
                ballot = next((seen for seen in self._ballots if same_answer(seen, answer)), None)
                if ballot is None:
                    self._ballots.append(answer)
                branch.answer, branch.ballot = answer, ballot or answer

    def _fork(self, parent: Branch, children: Sequence[Branch]) -> None:
        for child in children:
            self._policy.fork(parent, child)
            self._scorer.fork(parent, child)
            self._splitters[child] = self._splitters[parent].fork()
        parent.status = "forked"
        self._release(parent)

    def _release(self, branch: Branch) -> None:
        del self._splitters[branch]
        self._policy.release(branch)
        self._scorer.release(branch)

    def _note(self, event: Event) -> None:
        if isinstance(event, Classified):
            self._classified = event
        elif isinstance(event, Selected):
            self.result = Result(
                solution=event.solution.strip(),
                answer=event.answer,
                confidence=event.confidence,
                difficulty=self._classified.difficulty if self._classified else None,
                indicator=self._classified.indicator if self._classified else None,
                stop_reason=event.stop_reason,
                finish_reason=self._finish_reasons[event.winner.path],
                prompt_tokens=self._prompt_tokens,
                solution_tokens=event.winner.tokens,
                policy_tokens=self._policy_tokens,
                prm_tokens=self._prm_tokens,
                seconds=time.perf_counter() - self._started_at,
                seed=self.question.seed,
            )
