from dataclasses import FrozenInstanceError, replace

import pytest

from langchain_throw.errors import ThrowError
from langchain_throw.scheduling.driver import run_searches
from langchain_throw.scheduling.steps import LONG_STEP_TOKENS, StepSplitter
from langchain_throw.search.events import Advanced, Expanded, Pruned, Selected, StageStarted
from langchain_throw.search.protocols import Token
from langchain_throw.search.selection import HighestScore, Vote
from langchain_throw.search.settings import ThrowSettings, paper_settings
from langchain_throw.search.strategies import SampleAndSelect, Throw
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
    assert result.confidence == pytest.approx(0.92 * 0.9)
    assert (result.policy_tokens, result.prm_tokens) == (4 * 3 + 2 * 3, 2 * 2 + 2 * 6)
    assert paths(of_kind(Pruned, events)[0].branches) == [(1,), (3,)]
    assert " ".join(type(e).__name__ for e in events if not isinstance(e, Advanced)) == (
        "StageStarted Scored Classified Pruned StageStarted Scored Selected"
    )
    with pytest.raises(FrozenInstanceError):
        events[-1].answer = "4"


def test_a_hard_question_forks_the_best_in_the_middle_of_a_step():
    scripts = {(i,): solution([s, 1, 1], 0) for i, s in enumerate([0.5, 0.8, 0.6, 0.7])}
    scripts |= {(1, 0): solution([0.5], 5), (1, 1): solution([0.9], 6)}
    result, events = play(AS_PRINTED, scripts)
    assert (result.difficulty, result.solution) == ("hard", "step\nThe answer is 6")
    assert result.confidence == pytest.approx(0.8 * 0.9)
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
    assert (result.answer, result.stop_reason, result.policy_tokens) == ("3", "bound", 2 + 2 + 9)
    assert paths(of_kind(Pruned, events)[0].branches) == [(1,)]


def test_a_vote_stops_once_its_lead_is_safe():
    scripts = [solution([1], "0.5"), solution([1], "1/2"), solution([1] * 9, 3)]
    result, _ = play(SampleAndSelect(3, Vote(weighted=False)), scripts)
    assert (result.answer, result.stop_reason, result.policy_tokens) == ("0.5", "bound", 6)


@pytest.mark.parametrize(
    ("selection", "answer", "confidence"),
    [(HighestScore(), "1", 0.9), (Vote(True), "2", 1 / 2.2), (Vote(False), "3", 0.5)],
)
def test_selection_rules(selection, answer, confidence):
    scripts = [solution([0.9], 1), *[solution([0.5], 2)] * 2, *[solution([0.1], 3)] * 3]
    result, _ = play(SampleAndSelect(6, selection), scripts)
    assert (result.answer, result.confidence) == (answer, pytest.approx(confidence))


@pytest.mark.parametrize("selection", [HighestScore(), Vote(True), Vote(False)])
def test_only_a_stated_answer_of_a_whole_solution_can_win(selection):
    unanswered = [solution([1], None), solution([1], 12, end="length")]
    result, _ = play(SampleAndSelect(3, selection), [*unanswered, solution([0.0, 0.1], 5)])
    assert result.answer == "5"
    result, _ = play(SampleAndSelect(2, selection), unanswered)
    assert (result.answer, result.stop_reason, result.confidence) == (None, "no_answer", 0)


def test_a_score_that_is_not_a_number_is_an_error_and_frees_the_branches():
    policy = ScriptedPolicy({(0,): solution([float("nan"), 1], 1)})
    jobs = [(QUESTION, SampleAndSelect(1, HighestScore()))]
    with pytest.raises(ThrowError, match="score nan"):
        list(run_searches(jobs, policy, ScriptedScorer()))
    assert not policy.open


def test_freed_capacity_goes_to_the_next_question():
    policy = ScriptedPolicy({(i,): solution([0.95] * 200, 1) for i in range(4)})
    jobs = [(replace(QUESTION, seed=seed), AS_PRINTED) for seed in range(3)]
    run = run_searches(jobs, policy, ScriptedScorer(), min_branches=4)
    assert sorted(s.result.seed for s, event in run if isinstance(event, Selected)) == [0, 1, 2]
    assert policy.widest_round == 2 + 4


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
    assert [step.text for step in splitter.complete] == steps
