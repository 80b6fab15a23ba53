"""`throw replay`: the search's own code, with recorded samples as its policy and its scorer."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import cast

from langchain_throw.answers.assumptions import answer_to
from langchain_throw.errors import InputError
from langchain_throw.evaluation.recordings import Pool, Sample
from langchain_throw.evaluation.records import make_record
from langchain_throw.evaluation.report import Tally
from langchain_throw.evaluation.variants import Variant
from langchain_throw.scheduling.driver import inline, run_searches
from langchain_throw.scheduling.jobs import Job, Result
from langchain_throw.search.branches import Branch
from langchain_throw.search.protocols import NewSteps, Question, Scorer, StepScore, Token
from langchain_throw.search.strategies import Strategy, Throw

# Tuning reads the same few solutions under hundreds of settings.
_answer_to = lru_cache(maxsize=128)(answer_to)


@dataclass(frozen=True)
class _Run(Token):
    score: float = 1.0


class _RecordedPolicy:
    """Hands over a step as one run of tokens. The text and the score come with its last token."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = samples
        self._runs: dict[Branch, deque[_Run]] = {}
        self._lengths: dict[Branch, int] = {}

    def start(
        self, question: Question, branches: Sequence[Branch], *_: object, **__: object
    ) -> None:
        for branch, sample in zip(branches, self._samples, strict=False):
            steps = zip(sample.steps, sample.scores, sample.step_tokens, strict=True)
            runs = deque(_Run(text, count=count, score=score) for text, score, count in steps)
            runs[-1] = replace(runs[-1], end=sample.finish_reason)
            self._runs[branch], self._lengths[branch] = runs, 0

    def advance(self, limits: Mapping[Branch, float]) -> Iterator[tuple[Branch, Token]]:
        for branch, limit in limits.items():
            if (runs := self._runs.get(branch)) is None:
                raise InputError(f"This search needs more than {len(self._samples)} samples.")
            while runs and (room := limit - self._lengths[branch]):
                if (run := runs.popleft()).count > room:
                    runs.appendleft(replace(run, count=run.count - int(room)))
                    run = _Run("", count=int(room))
                self._lengths[branch] += run.count
                yield branch, run

    def fork(self, parent: Branch, child: Branch) -> None:
        raise InputError(
            "A recording has no continuations for a fork, so beam search must run live."
        )

    def release(self, branch: Branch) -> None:
        self._runs.pop(branch, None)


class _RecordedScorer(Scorer):
    cost = "new_steps"
    separator = ""

    def score(self, steps: NewSteps) -> list[StepScore]:
        return [
            StepScore(
                math.prod(cast(_Run, run).score for run in runs), sum(run.count for run in runs)
            )
            for _, runs in steps
        ]


class _Unscored(_RecordedScorer):
    def score(self, steps: NewSteps) -> list[StepScore]:
        return [StepScore(1.0)] * len(steps)


def replay_pool(pool: Pool, strategy: Strategy, *, is_scored: bool = True) -> Result:
    if isinstance(strategy, Throw):
        strategy = replace(strategy, settings=strategy.settings.unforked())
    scorer = _RecordedScorer() if is_scored else _Unscored()
    if is_scored:
        scorer.aggregate = pool.samples[0].aggregate
    recorded = {"".join(sample.steps): sample.answer for sample in pool.samples}
    job = Job(
        Question((("user", pool.problem.text),), temperature=0, max_tokens=0, seed=0),
        strategy,
        _RecordedPolicy(pool.samples),
        scorer,
        read_answer=lambda question, text: _answer_to(question, text) or recorded[text],
    )
    *_, (_, result) = run_searches([job], inline)
    assert isinstance(result, Result)
    # The driver shows a strategy one position at a time, and a live policy samples no further.
    result.usage.policy_tokens = sum(branch.length for branch in result.branches)
    return result


def replay(pools: Iterable[Pool], variants: Sequence[Variant]) -> Tally:
    tally = Tally(variants, is_replay=True)
    for pool in pools:
        for variant in variants:
            result = replay_pool(
                pool, variant.plan.strategy(), is_scored=variant.plan.traits.is_scored
            )
            tally.add(make_record(pool.index, pool.problem, variant, result))
    return tally
