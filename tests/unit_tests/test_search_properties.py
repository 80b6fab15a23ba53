import random
from dataclasses import replace
from unittest.mock import patch

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from langchain_throw.answers import same_answer
from langchain_throw.search.baselines import BeamSearch, SampleAndSelect
from langchain_throw.search.events import StageStarted, Widened
from langchain_throw.search.selection import HighestScore, Vote, lead_of_winner
from langchain_throw.search.settings import ThrowSettings, WideningSettings, paper_settings
from langchain_throw.search.strategies import BestFirst, Throw
from langchain_throw.search.widening import Widening
from tests.scripted import ScriptedScorer, of_kind, play, solution

RULES = pytest.mark.parametrize(
    "selection", [HighestScore(), Vote(True), Vote(False)], ids=["highest", "vote", "majority"]
)
SEEDS = st.integers(0, 2**32)
WIDTHS = st.builds(WideningSettings, st.integers(1, 3), st.floats(0.4, 1), st.integers(1, 4))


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
    assert bounded.confidence <= full.confidence
    if isinstance(strategy.selection, HighestScore):
        assert bounded.solution == full.solution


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


@st.composite
def strategies(draw):
    search = draw(throw_settings())
    selection = draw(st.sampled_from([HighestScore(), Vote(True), Vote(False)]))
    by_n = [kind(search.n, selection) for kind in (SampleAndSelect, BeamSearch)]
    by_n.append(Widening(search.n, selection, draw(WIDTHS)))
    return draw(st.sampled_from([Throw(search, selection), BestFirst(search, selection), *by_n]))


@settings(max_examples=600)
@given(
    strategy=strategies(),
    seed=SEEDS,
    budget=st.integers(8, 120) | st.just(float("inf")),
    cost=st.sampled_from(["free", "new_steps", "whole_solutions"]),
)
@example(Throw(ThrowSettings(8, 0.5, 4, 2, 2, stage1_tokens=5), HighestScore()), 46, 60, "free")
def test_no_strategy_or_budget_depends_on_the_order_of_arrival(strategy, seed, budget, cost):
    steady, jittery = (
        play(strategy, RandomScripts(seed), jitter, cost, token_budget=budget)
        for jitter in (None, seed)
    )
    assert steady[1] == jittery[1]
    assert max(steady[0].usage.policy_tokens, jittery[0].usage.policy_tokens) <= budget


@given(strategy=strategies(), length=st.integers(4, 40), slack=st.floats(1.35, 9))
def test_a_budget_with_room_for_one_solution_gives_an_answer(strategy, length, slack):
    class SameLength:
        def __getitem__(self, path):
            return solution([0.9] * 2, 7, length)

    if isinstance(strategy, SampleAndSelect | BestFirst | Widening) or slack > 2:
        result, _ = play(strategy, SameLength(), token_budget=int(2 * length * slack))
        assert result.answer == "7"


def test_most_of_a_tight_budget_goes_to_solutions_that_finish():
    scripts = [solution([0.9] * 8, answer, 10) for answer in range(8)]
    result, _ = play(SampleAndSelect(8, Vote(False)), scripts, token_budget=600)
    assert sum(result.votes.values()) >= 5


@RULES
@settings(max_examples=400)
@given(n=st.integers(1, 8), seed=SEEDS)
@example(n=4, seed=188)
def test_the_bound_never_changes_beam_search(selection, n, seed):
    assert_the_bound_is_harmless(BeamSearch(n, selection), seed)


@pytest.mark.parametrize("aggregate", ["min", "mean"])
@given(search=throw_settings(), seed=SEEDS)
def test_the_bound_holds_for_every_aggregate(aggregate, search, seed):
    with patch.object(ScriptedScorer, "aggregate", aggregate):
        assert_the_bound_is_harmless(Throw(search, HighestScore()), seed)


@RULES
@settings(max_examples=300)
@given(n=st.integers(1, 8), widths=WIDTHS, seed=SEEDS)
def test_widening_stays_within_n_and_ends_only_when_it_may(selection, n, widths, seed):
    strategy = Widening(n, selection, widths)
    result, events = play(strategy, RandomScripts(seed))
    first, *later = [events[0], *of_kind(Widened, events)]
    started = [branch.path for event in (first, *later) for branch in event.branches]
    assert started == [(index,) for index in range(len(started))]
    assert min(widths.start_width, n) <= len(started) <= n
    assert {b.path for b in result.branches if b.length} == set(started)
    assert (result.difficulty == "hard") or not later
    is_sure = result.confidence >= widths.confidence
    if not (is_sure or lead_of_winner(result.branches, selection) >= widths.max_lead):
        full, _ = play(SampleAndSelect(n, selection), RandomScripts(seed))
        assert same_answer(result.answer or "none", full.answer or "none")


@RULES
@settings(max_examples=300)
@given(n=st.integers(1, 8), seed=SEEDS, budget=st.integers(8, 80))
def test_a_limit_never_raises_the_confidence_in_an_answer(selection, n, seed, budget):
    strategy = SampleAndSelect(n, selection, early_stop=False)
    full, _ = play(strategy, RandomScripts(seed))
    cut, _ = play(strategy, RandomScripts(seed), token_budget=budget)
    if same_answer(cut.answer or "", full.answer or ""):
        assert cut.confidence <= full.confidence
