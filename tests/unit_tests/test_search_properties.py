import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langchain_throw.search.baselines import BeamSearch, SampleAndSelect
from langchain_throw.search.events import StageStarted
from langchain_throw.search.selection import HighestScore, Vote
from langchain_throw.search.settings import ThrowSettings, paper_settings
from langchain_throw.search.strategies import Throw
from tests.scripted import of_kind, play, solution

RULES = pytest.mark.parametrize(
    "selection", [HighestScore(), Vote(True), Vote(False)], ids=["highest", "vote", "majority"]
)
SEEDS = st.integers(0, 2**32)


class RandomScripts:
    """A solution for any path. Few distinct scores and answers, so that ties are common."""

    def __init__(self, seed):
        self.seed = seed

    def __getitem__(self, path):
        draw = random.Random(f"{self.seed}{path}")
        scores = draw.choices([0, 0.3, 0.5, 0.8, 0.95, 1], [1, 3, 5, 5, 8, 8], k=draw.randint(1, 5))
        answer = draw.choice(["1", "1", "1.0", "2", "2", "3", None])
        return solution(scores, answer, draw.randint(1, 5), draw.choice(["stop"] * 9 + ["length"]))


@st.composite
def throw_settings(draw):
    n = draw(st.integers(1, 8))
    return ThrowSettings(
        n=n,
        hard_threshold=draw(st.sampled_from([0, 0.5, 0.75, 1])),
        k_easy=draw(st.integers(1, n)),
        k_hard=draw(st.integers(1, n)),
        branch_factor=draw(st.integers(1, 3)),
        stage1_tokens=draw(st.integers(1, 12)),
        score_threshold=draw(st.sampled_from([0.2, 0.5, 0.9])),
    )


def assert_the_bound_is_harmless(strategy, seed):
    bounded, _ = play(strategy, RandomScripts(seed))
    full, _ = play(replace(strategy, early_stop=False), RandomScripts(seed))
    assert bounded.answer == full.answer
    assert bounded.usage.policy_tokens <= full.usage.policy_tokens
    if isinstance(strategy.selection, HighestScore):
        assert (bounded.solution, bounded.confidence) == (full.solution, full.confidence)


@RULES
@settings(max_examples=200)
@given(n=st.integers(1, 8), seed=SEEDS)
def test_the_bound_never_changes_best_of_n(selection, n, seed):
    assert_the_bound_is_harmless(SampleAndSelect(n, selection), seed)


@RULES
@settings(max_examples=500)
@given(search=throw_settings(), seed=SEEDS)
def test_the_bound_never_changes_throw(selection, search, seed):
    assert_the_bound_is_harmless(Throw(search, selection), seed)


@RULES
@given(search=throw_settings(), seed=SEEDS)
def test_the_order_in_which_tokens_arrive_changes_no_event(selection, search, seed):
    strategy, scripts = Throw(search, selection), RandomScripts(seed)
    assert play(strategy, scripts)[1] == play(strategy, scripts, jitter=seed)[1]


@RULES
@given(search=throw_settings(), seed=SEEDS)
def test_scoring_only_when_needed_changes_no_decision(selection, search, seed):
    strategy, scripts = Throw(search, selection), RandomScripts(seed)
    eager, _ = play(strategy, scripts)
    lazy, _ = play(strategy, scripts, cost="new_steps")
    assert (lazy.solution, lazy.usage.policy_tokens) == (eager.solution, eager.usage.policy_tokens)
    assert lazy.usage.prm_calls <= eager.usage.prm_calls
    assert play(strategy, scripts, cost="whole_solutions")[0].answer == eager.answer


@given(
    search=throw_settings(),
    seed=SEEDS,
    budget=st.integers(8, 80),
    cost=st.sampled_from(["free", "new_steps", "whole_solutions"]),
    is_beam=st.booleans(),
)
def test_no_search_overspends_its_budget(search, seed, budget, cost, is_beam):
    strategy = BeamSearch(search.n, HighestScore()) if is_beam else Throw(search, HighestScore())
    result, _ = play(strategy, RandomScripts(seed), seed, cost, token_budget=budget)
    assert result.usage.policy_tokens <= budget
    finished = [branch for branch in result.branches if branch.answer is not None]
    assert (result.answer is not None) == bool(finished)


@pytest.mark.parametrize("score", [0.5, 1], ids=["hard", "easy"])
def test_stage_two_stays_within_its_budget_for_every_n(score):
    for n in range(1, 129):
        scripts = {(i,): solution([score, 1], 1) for i in range(n)}
        scripts |= {(i, fork): solution([1], 1) for i in range(n) for fork in range(2)}
        search = replace(paper_settings(n), stage1_tokens=2)
        _, events = play(Throw(search, HighestScore()), scripts)
        assert 1 <= len(of_kind(StageStarted, events)[1].branches) <= max(1, n // 2)
