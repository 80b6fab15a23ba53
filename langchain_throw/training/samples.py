"""Sample the solutions that a head is fitted on, and keep them so that a run can resume."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from langchain_throw.assembly.engine import Engine
from langchain_throw.files import write_whole
from langchain_throw.scheduling.driver import run_searches
from langchain_throw.scheduling.jobs import Result
from langchain_throw.scorers.confidence import ConfidenceScorer
from langchain_throw.scorers.head import SEPARATOR, step_features
from langchain_throw.search.branches import Branch
from langchain_throw.search.commands import Command, Stop
from langchain_throw.search.events import Event
from langchain_throw.search.protocols import NewSteps, Question, Scorer, StepScore, Token, sampled
from langchain_throw.search.selection import Vote, count_votes
from langchain_throw.search.stages import finish, run_stage
from langchain_throw.search.strategies import Strategy

FORMAT_VERSION = 1
_FIRST_FIELDS = ("messages", "temperature", "max_tokens", "seed", "stop")

StepFeatures = Callable[[Sequence[Token]], torch.Tensor]


@dataclass(frozen=True)
class Solution:
    steps: list[tuple[str, int]]
    """Each step's text, and its length in tokens."""
    answer: str | None
    features: torch.Tensor
    """One row a step."""

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.steps)


@dataclass(frozen=True)
class SampleStore:
    """A file for each question, named by all that shapes its samples.

    So a run with other settings or more problems reuses what it can, and never mixes samples up.
    """

    folder: Path
    fingerprint: str
    layers: tuple[int, ...]
    n: int

    def __contains__(self, question: Question) -> bool:
        """A damaged file counts as missing, and so is sampled again."""
        try:
            return bool(self.read(question))
        except OSError, SafetensorError, KeyError, TypeError, ValueError:
            return False

    def write(self, question: Question, solutions: Sequence[Solution]) -> None:
        features = {str(index): each.features.half() for index, each in enumerate(solutions)}
        texts = json.dumps([(each.steps, each.answer) for each in solutions])
        metadata = {"format_version": str(FORMAT_VERSION), "texts": texts}
        write_whole(self._path(question), save(features, metadata))

    def read(self, question: Question) -> list[Solution]:
        with safe_open(self._path(question), "pt", backend="pread") as file:
            return [
                Solution(
                    [(text, length) for text, length in steps], answer, file.get_tensor(str(index))
                )
                for index, (steps, answer) in enumerate(json.loads(file.metadata()["texts"]))
            ]

    def _path(self, question: Question) -> Path:
        fields = {name: value for name, value in vars(question).items() if name != "caller"}
        # Samples from before the other fields existed still teach a head what they did then.
        first = self._named({name: fields[name] for name in _FIRST_FIELDS})
        is_plain = not question.thinking and question.template_arguments == "{}"
        return first if is_plain and first.exists() else self._named(fields)

    def _named(self, fields: dict[str, object]) -> Path:
        key = json.dumps([self.fingerprint, self.layers, self.n, fields])
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.safetensors"


@dataclass(frozen=True)
class Screening:
    """Two solutions, and the rest of `n` unless they agree. Only rivals teach a head to rank."""

    n: int

    @property
    def width(self) -> int:
        return self.n

    def run(self, branches: list[Branch]) -> Iterator[Command | Event]:
        yield from self.screen(branches)
        yield from finish(2, branches, Vote(weighted=False), early_stop=False, bounded=False)

    def screen(self, branches: list[Branch]) -> Iterator[Command | Event]:
        first, rest = branches[:2], branches[2:]
        yield from run_stage(1, first, math.inf, Vote(weighted=False), bound=None)
        if len(first) in count_votes(first).values():
            yield Stop(rest)


class FeatureRecorder(Scorer):
    separator = SEPARATOR

    def __init__(self, layers: tuple[int, ...], features_of: StepFeatures) -> None:
        self._layers, self._features_of = layers, features_of
        self._features: dict[Branch, list[torch.Tensor]] = defaultdict(list)

    @property
    def feature_layers(self) -> tuple[int, ...]:
        return self._layers

    def score(self, steps: NewSteps) -> list[StepScore]:
        for branch, tokens in steps:
            if sampled(tokens):
                self._features[branch].append(self._features_of(tokens))
        # With these scores, the samples can also be replayed.
        return ConfidenceScorer().score(steps)

    def fork(self, parent: Branch, child: Branch) -> None:
        self._features[child] = [*self._features[parent]]

    def take(self, branch: Branch) -> Solution:
        steps = [(step.text, step.tokens) for step in branch.steps]
        return Solution(steps, branch.answer, torch.stack(self._features.pop(branch)))


def sample_into(
    store: SampleStore,
    engine: Engine,
    questions: Sequence[Question],
    strategy: Strategy,
    features_of: StepFeatures = step_features,
) -> Iterator[tuple[Question, list[Branch]]]:
    """Sample each of the distinct questions, and yield it once it is safely stored."""
    recorder = FeatureRecorder(store.layers, features_of)
    jobs = (replace(engine.job(each), strategy=strategy, scorer=recorder) for each in questions)
    for job, report in run_searches(jobs):
        if isinstance(report, Result):
            finished = [branch for branch in report.branches if branch.status == "finished"]
            finished.sort(key=lambda branch: branch.path)
            store.write(job.question, [*map(recorder.take, finished)])
            yield job.question, finished
