import math
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from langchain_throw.scheduling.driver import inline, run_searches
from langchain_throw.scheduling.jobs import Job, Result
from langchain_throw.search.selection import Vote
from langchain_throw.search.settings import WideningSettings
from langchain_throw.search.widening import Widening
from tests.checkpoints import engine_on
from tests.scripted import QUESTION, ScriptedPolicy, ScriptedScorer, play, solution
from tests.unit_tests.test_search_properties import SEEDS, RandomScripts, strategies

WIDENING = Widening(8, Vote(False), WideningSettings())
AGREEING = {(i,): solution([1] * 10, 7) for i in range(8)}


class CountingPolicy(ScriptedPolicy):
    def __init__(self, scripts):
        super().__init__(scripts)
        self.widths = []

    def advance(self, limits):
        self.widths.append(len(limits))
        return super().advance(limits)


def widths(scripts, questions=1, **fields):
    policy = CountingPolicy(scripts)
    question = replace(QUESTION, max_tokens=20)
    job = Job(question, WIDENING, policy, ScriptedScorer(), max_branches=99, **fields)
    reports = run_searches([replace(job) for _ in range(questions)], inline)
    assert sum(isinstance(report, Result) for _, report in reports) == questions
    return policy.widths


@settings(max_examples=400)
@given(
    strategy=strategies(),
    seed=SEEDS,
    free=st.integers(1, 9),
    budget=st.integers(8, 120) | st.just(math.inf),
    cost=st.sampled_from(["free", "new_steps", "whole_solutions"]),
)
def test_it_changes_no_event_and_keeps_to_a_budget(strategy, seed, free, budget, cost):
    (_, plain), (result, ahead) = (
        play(strategy, RandomScripts(seed), seed, cost, token_budget=budget, free_branches=each)
        for each in (0, free)
    )
    assert ahead == plain
    assert result.usage.policy_tokens <= budget


def test_a_hard_question_takes_the_rounds_of_one_solution():
    scripts = {(i,): solution([1] * 10, i) for i in range(8)}
    assert len(widths(scripts)) >= 3 * 20
    assert widths(scripts, free_branches=8) == [8] * 20


@pytest.mark.parametrize(("questions", "width"), [(1, 8), (3, 8), (4, 8), (6, 12)])
def test_only_idle_rows_are_used(questions, width):
    assert set(widths(AGREEING, questions, free_branches=8)) == {width}


@pytest.mark.parametrize(("kv_budget", "width"), [(8 * 20, 8), (8 * 20 - 1, 2)])
def test_it_needs_memory_for_every_branch(kv_budget, width):
    assert set(widths(AGREEING, free_branches=8, token_bytes=1, kv_budget=kv_budget)) == {width}


def test_a_timeout_counts_no_branch_that_the_search_had_not_started(monkeypatch):
    clock = SimpleNamespace(monotonic=count().__next__)
    monkeypatch.setattr("langchain_throw.scheduling.search.time", clock)
    scripts = [solution([1], 7), solution([1] * 500, 7), *[solution([1], 7)] * 6]
    result, _ = play(WIDENING, scripts, deadline=100, free_branches=8)
    assert (result.stop_reason, result.votes) == ("timeout", {"7": 1})


@pytest.mark.parametrize("device", ["cpu"] + ["cuda"] * torch.cuda.is_available())
def test_a_model_samples_the_same_solutions(tiny, device):
    engine = engine_on(tiny, device)
    job = engine.job(replace(engine.plan.question([("user", "One?")]), max_tokens=12, seed=0))
    assert job.samples_ahead == (device == "cuda")
    plain, ahead = (
        engine.scheduler.solve(replace(job, strategy=WIDENING, free_branches=free))
        for free in (0, 8)
    )
    assert [b.text for b in ahead.branches] == [b.text for b in plain.branches]
    assert all(branch.text for branch in ahead.branches[2:])
