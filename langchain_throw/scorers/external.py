"""Scorers that keep nothing between calls: a pooling server, and a user's own function."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

from langchain_throw.config.presets import PrmFunction, ScoreSteps
from langchain_throw.errors import InputError, ModelLoadError
from langchain_throw.models.files import ModelFiles
from langchain_throw.remote.client import Server, connect
from langchain_throw.scorers.formats import QWEN
from langchain_throw.scorers.layout import Layout, blank_score
from langchain_throw.scorers.source import ScorerSource, is_head
from langchain_throw.search.protocols import (
    NewSteps,
    Question,
    Scorer,
    StepScore,
    by_branch,
    text_of,
)


class _WholeSolutionScorer(Scorer):
    """Serves one question."""

    cost = "whole_solutions"

    def score(self, steps: NewSteps) -> list[StepScore]:
        grouped = by_branch(steps)
        solutions = [
            [step.text for step in branch.steps] + [text_of(tokens) for tokens in new]
            for branch, new in grouped.items()
        ]
        scored = zip(grouped, self._score_solutions(solutions), strict=True)
        scores = {branch: iter(each[len(branch.steps) :]) for branch, each in scored}
        return [next(scores[branch]) for branch, _ in steps]

    @abstractmethod
    def _score_solutions(self, solutions: list[list[str]]) -> list[list[StepScore]]:
        """A score for every step of each solution."""


@dataclass
class FunctionScorer(_WholeSolutionScorer):
    function: ScoreSteps
    question: Question
    separator: str = "\n\n"

    def _score_solutions(self, solutions: list[list[str]]) -> list[list[StepScore]]:
        return [self._score_solution(texts) for texts in solutions]

    def _score_solution(self, texts: list[str]) -> list[StepScore]:
        # Only the last step can be blank.
        steps = [text.strip() for text in texts if text.strip()]
        returned = self.function(self.question.text, steps) if steps else []
        try:
            scores = [StepScore(float(value)) for _, value in zip(steps, returned, strict=True)]
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The prm function was given {len(steps)} steps and returned {returned!r:.200}. "
                "It must return one number for each step."
            ) from error
        return scores + [blank_score(is_first=not steps)] * (len(texts) - len(steps))


def pooling_layout(checkpoint: ModelFiles) -> Layout:
    if "Qwen2ForProcessRewardModel" not in checkpoint.architectures:
        raise ModelLoadError(
            f"vLLM scores steps for PRMs in Qwen's format only, and {checkpoint.name!r} is not "
            "one. Set prm to the model that the server runs, or leave prm_base_url unset."
        )
    return Layout(QWEN, checkpoint)


class PoolingScorer(_WholeSolutionScorer):
    separator = QWEN.separator

    def __init__(self, layout: Layout, server: Server, question: Question, deadline: float) -> None:
        self.layout, self._server, self._deadline = layout, server, deadline
        self._opening = layout.opening(question)

    def _score_solutions(self, solutions: list[list[str]]) -> list[list[StepScore]]:
        laid_out = [self.layout.steps(texts, len(self._opening)) for texts in solutions]
        inputs = [self._opening + ids for ids, _ in laid_out if ids]
        counts = [sum(isinstance(mark, int) for mark in marks) for ids, marks in laid_out if ids]
        read: list[StepScore] = []
        if inputs:
            read = self._server.start(partial(self._pool, inputs, counts), self._deadline).result()
        scores = iter(read)
        return [[next(scores) if isinstance(m, int) else m for m in marks] for _, marks in laid_out]

    async def _pool(self, inputs: list[list[int]], counts: Sequence[int]) -> list[StepScore]:
        body = {"model": self.layout.checkpoint.name, "input": inputs, "task": "token_classify"}
        items = sorted(
            (await self._server.post("/pooling", body))["data"], key=lambda i: i["index"]
        )
        scores = []
        for ids, count, item in zip(inputs, counts, items, strict=True):
            if len(rows := item["data"]) != count:
                raise ValueError(
                    f"{len(rows)} scores for {count} steps; step_tag_id in --pooler-config must "
                    f"be {self.layout.token(QWEN.closing)}"
                )
            # The whole read is charged to the last step, the one that is sure to be new.
            costs = [*[0] * (count - 1), len(ids)]
            scores += [StepScore(float(p), cost) for (_, p), cost in zip(rows, costs, strict=True)]
        return scores


class FunctionSource(ScorerSource):
    def load(self, question: Question, deadline: float) -> Scorer:
        options = self.plan.options
        function = cast(PrmFunction, options.prm).function
        return FunctionScorer(function, question, options.prm_separator or FunctionScorer.separator)


class PoolingSource(ScorerSource):
    def check(self) -> None:
        name, options = self.plan.prm, self.plan.options
        if isinstance(options.prm, PrmFunction) or name == "confidence" or is_head(name):
            raise InputError(f"prm_base_url cannot serve prm={name!r}. Name the server's PRM.")
        self._layout = self.cache.get(Layout, name, lambda: pooling_layout(ModelFiles(name)))
        self._server = connect(str(options.prm_base_url), options, self.cache)

    def load(self, question: Question, deadline: float) -> Scorer:
        return PoolingScorer(self._layout, self._server, question, deadline)
