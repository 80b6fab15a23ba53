import math
from dataclasses import FrozenInstanceError, replace

import pytest

from langchain_throw.errors import ThrowError
from langchain_throw.scheduling.driver import run_searches
from langchain_throw.scheduling.jobs import Job, Result
from langchain_throw.scheduling.steps import LONG_STEP_TOKENS, StepSplitter
from langchain_throw.search.baselines import BeamSearch, SampleAndSelect
from langchain_throw.search.best_first import BestFirstRules
from langchain_throw.search.branches import Branch
from langchain_throw.search.confidence import CAUTIOUS, Evidence
from langchain_throw.search.events import Expanded, Pruned, StageStarted
from langchain_throw.search.protocols import Token, text_of
from langchain_throw.search.selection import HighestScore, Vote
from langchain_throw.search.settings import ThrowSettings, paper_settings
from langchain_throw.search.strategies import BestFirst, Throw
from tests.scripted import QUESTION, ScriptedPolicy, ScriptedScorer, of_kind, play, solution

SETTINGS = ThrowSettings(4, 0.75, k_easy=2, k_hard=1, branch_factor=2, stage1_tokens=3)
AS_PRINTED = Throw(SETTINGS, HighestScore(), early_stop=False)


def paths(states):
    return sorted(state.path for state in states)


def test_an_easy_question_keeps_the_best_and_runs_them_to_their_end():
    scripts = [
        solution([0.95, 0.5, 1], 1),
        solution([0.5, 1, 1], 2),
        solution([0.92, 0.9, 1], 3),
        solution([0.91, 1, 1], 4),
    ]
    result, events = play(AS_PRINTED, scripts)
    assert (result.indicator, result.difficulty, result.answer) == (0.25, "easy", "3")
    assert events[-1].winner.score == pytest.approx(0.92 * 0.9)
    assert (result.usage.policy_tokens, result.usage.prm_tokens) == (4 * 3 + 2 * 3, 2 * 2 + 2 * 6)
    assert paths(of_kind(Pruned, events)[0].branches) == [(1,), (3,)]
    assert " ".join(type(e).__name__ for e in events) == (
        "StageStarted Scored Classified Pruned StageStarted Scored Selected"
    )
    with pytest.raises(FrozenInstanceError):
        events[-1].answer = "4"


def test_a_hard_question_forks_the_best_in_the_middle_of_a_step():
    scripts = {(i,): solution([s, 1, 1], 0) for i, s in enumerate([0.5, 0.8, 0.6, 0.7])}
    scripts |= {(1, 0): solution([0.5], 5), (1, 1): solution([0.9], 6)}
    result, events = play(AS_PRINTED, scripts)
    assert (result.difficulty, result.solution) == ("hard", "step\nThe answer is 6")
    assert events[-1].winner.score == pytest.approx(0.8 * 0.9)
    assert paths(of_kind(Expanded, events)[0].children) == [(1, 0), (1, 1)]


def test_a_branch_that_finishes_in_stage_one_takes_a_place_and_is_not_forked():
    scripts = [solution([0.8], 7), *[solution([0.5, 1, 1], 1)] * 3]
    result, events = play(AS_PRINTED, scripts)
    assert (result.difficulty, result.answer) == ("hard", "7")
    assert [event.stage for event in of_kind(StageStarted, events)] == [1]


def test_a_branch_with_no_scored_step_is_low_and_ranks_last():
    scripts = [solution([1], 9, step_length=8), *[solution([0.95, 1], 1)] * 3]
    result, events = play(AS_PRINTED, scripts)
    assert result.indicator == 0.25
    assert (0,) in paths(of_kind(Pruned, events)[0].branches)


def test_the_bound_stops_a_beaten_branch_but_never_an_unscored_one():
    scripts = [solution([0.6], 1), solution([0.6, 1, 1], 2), solution([0.7], 3, step_length=9)]
    result, events = play(SampleAndSelect(3, HighestScore()), scripts)
    assert (result.answer, result.stop_reason, result.usage.policy_tokens) == (
        "3",
        "bound",
        2 + 2 + 9,
    )
    assert paths(of_kind(Pruned, events)[0].branches) == [(1,)]


def test_a_vote_stops_once_its_lead_is_safe():
    scripts = [solution([1], "0.5"), solution([1], "1/2"), solution([1] * 9, 3)]
    result, _ = play(SampleAndSelect(3, Vote(weighted=False)), scripts)
    assert (result.answer, result.stop_reason, result.usage.policy_tokens) == ("0.5", "bound", 6)


@pytest.mark.parametrize(
    ("selection", "answer", "evidence"),
    [
        (HighestScore(), "1", Evidence(1, 5, 0.9)),
        (Vote(True), "2", Evidence(2, 4, 0.5)),
        (Vote(False), "3", Evidence(3, 3, 0.1)),
    ],
)
def test_selection_rules(selection, answer, evidence):
    scripts = [solution([0.9], 1), *[solution([0.5], 2)] * 2, *[solution([0.1], 3)] * 3]
    result, _ = play(SampleAndSelect(6, selection), scripts)
    assert (result.answer, result.confidence) == (answer, pytest.approx(CAUTIOUS.chance(evidence)))


@pytest.mark.parametrize("selection", [HighestScore(), Vote(True), Vote(False)])
def test_only_a_stated_answer_of_a_whole_solution_can_win(selection):
    unanswered = [solution([1], None), solution([1], 12, end="length")]
    result, _ = play(SampleAndSelect(3, selection), [*unanswered, solution([0.0, 0.1], 5)])
    assert result.answer == "5"
    result, _ = play(SampleAndSelect(2, selection), unanswered)
    assert (result.answer, result.stop_reason, result.confidence) == (None, "no_answer", 0)


def test_a_score_that_is_not_a_number_is_an_error_and_frees_the_branches():
    policy = ScriptedPolicy({(0,): solution([float("nan"), 1], 1)})
    jobs = [Job(QUESTION, SampleAndSelect(1, HighestScore()), policy, ScriptedScorer())]
    with pytest.raises(ThrowError, match="score nan"):
        list(run_searches(jobs))
    assert not policy.open


def test_freed_capacity_goes_to_the_next_question():
    policy = ScriptedPolicy({(i,): solution([0.95] * 200, 1) for i in range(4)})
    job = Job(QUESTION, AS_PRINTED, policy, ScriptedScorer(), max_branches=4)
    run = run_searches(replace(job, question=replace(QUESTION, seed=seed)) for seed in range(3))
    assert sorted(report.seed for _, report in run if isinstance(report, Result)) == [0, 1, 2]
    assert policy.widest_round == 2 + 4


@pytest.mark.parametrize(("cost", "calls"), [("new_steps", 2), ("whole_solutions", 2), ("free", 3)])
def test_a_prm_that_costs_something_scores_once_a_stage_as_printed(cost, calls):
    result, _ = play(AS_PRINTED, [solution([0.95, 1, 1], 1)] * 4, cost=cost)
    assert result.usage.prm_calls == calls


def test_random_selection_keeps_branches_whatever_they_score():
    scripts = [solution([score, 1, 1], score) for score in (0.5, 0.91, 0.99, 0.95)]
    result, events = play(replace(AS_PRINTED, keeps_at_random=True), scripts)
    assert paths(of_kind(Pruned, events)[0].branches) == [(2,), (3,)]
    assert result.answer == "0.91"


@pytest.mark.parametrize("jitter", [None, 1])
def test_beam_search_keeps_a_quarter_after_each_step_of_any_length(jitter):
    scripts = {(i,): solution([s, 1], 0, 40 - i) for i, s in enumerate([0.5, 0.9, 0.6, 0.7])}
    scripts |= {(1, i): solution([s, 1], 0, 2 + i) for i, s in enumerate([0.1, 0.2, 0.8, 0.3])}
    scripts |= {(1, 2, i): solution([0.5 + i / 10], i) for i in range(4)}
    result, events = play(BeamSearch(4, HighestScore()), scripts, jitter)
    assert [event.parent.path for event in of_kind(Expanded, events)] == [(1,), (1, 2)]
    assert (result.solution, result.solution_tokens) == ("step\nstep\nThe answer is 3", 39 + 4 + 2)
    assert events[-1].winner.score == pytest.approx(0.9 * 0.8 * 0.8)
    assert result.usage.depth == 40 + 5 + 2


def test_thrift_accepts_a_good_answer_without_opening_the_other_branches():
    scripts = [solution([0.9, 1], 1), solution([0.2] + [1] * 9, 2), *[solution([1], 3)] * 2]
    result, events = play(BestFirst(SETTINGS, HighestScore(), BestFirstRules(width=1)), scripts)
    assert (result.answer, result.stop_reason) == ("3", "bound")
    assert [branch.length for branch in result.branches] == [2, 2, 2, 0]
    assert (result.indicator, of_kind(Pruned, events)[0].reason) == (1 / 3, "unpromising")


def test_thrift_drops_what_could_win_only_by_a_little_and_ends_a_vote_at_a_lead_of_two():
    scripts = [solution([0.4], 1), solution([0.5, 1], 2), solution([0.7, 1], 3), solution([0.1], 4)]
    result, _ = play(BestFirst(SETTINGS, HighestScore()), scripts)
    assert (result.answer, result.branches[1].status) == ("3", "pruned")
    scripts = [solution([1], answer) for answer in (1, 2, 1, 1, 2, 2, 2, 2)]
    result, _ = play(BestFirst(replace(SETTINGS, n=8), Vote(weighted=True)), scripts)
    assert result.votes == {"1": 3, "2": 1}


def test_a_token_budget_gives_the_best_answer_so_far():
    scripts = [solution([0.5], 1), solution([1] * 50, 2), solution([1] * 50, 3)]
    result, events = play(SampleAndSelect(3, HighestScore()), scripts, token_budget=21)
    assert (result.answer, result.stop_reason) == ("1", "token_budget")
    assert result.usage.policy_tokens == 21
    assert of_kind(Pruned, events)[0].reason == events[-1].stop_reason == "token_budget"


def test_table_a1():
    assert paper_settings(8) == ThrowSettings(8, 0.875, 4, 2, 2, 350, 0.9)
    assert paper_settings(16, "1.5b-amc-aime") == ThrowSettings(16, 0.75, 4, 8, 1)
    assert paper_settings(32, "3b-math500") == ThrowSettings(32, 0.75, 16, 4, 4)
    assert paper_settings(12, "3b-math500") == ThrowSettings(12, 0.875, 6, 3, 2)


@pytest.mark.parametrize(
    ("texts", "steps"),
    [
        (["a", "\n", "\n", "b", "\n", "c"], ["a\n\n"]),
        (["\n\n", "a", ".\n\n", "\n\n", "b", "\n\n"], ["\n\na.\n\n", "\n\nb\n\n"]),
        (["a"] * LONG_STEP_TOKENS + ["\n", "b", "\n"], ["a" * LONG_STEP_TOKENS + "\n"]),
    ],
)
def test_steps_end_at_the_separator_and_long_ones_at_a_line_break(texts, steps):
    splitter = StepSplitter("\n\n")
    for text in texts:
        splitter.add(Token(text))
    assert [text_of(step.tokens) for step in splitter.complete] == steps


def test_a_draw_goes_to_the_best_branch_however_it_spells_its_answer():
    cast = [("1.0", "1.0", 0.2), ("2", "2", 0.8), ("2", "2", 0.9), ("1", "1.0", 1.0)]
    branches = [
        Branch((index,), "finished", log_score=math.log(score), answer=answer, vote=vote)
        for index, (answer, vote, score) in enumerate(cast)
    ]
    winner, _ = Vote(weighted=False).choose(branches)
    assert winner.answer == "1.0"
