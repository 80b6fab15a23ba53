"""The confidence, the trust that follows from it, and the widening that it steers."""

import random
from dataclasses import replace

import pytest

from langchain_throw import ThrowReasoner
from langchain_throw.assembly.engine import Engine
from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import PRESETS
from langchain_throw.errors import InputError
from langchain_throw.evaluation.calibration import calibration_error, fit_calibration
from langchain_throw.search.baselines import SampleAndSelect
from langchain_throw.search.confidence import CAUTIOUS, Calibration, Evidence, written
from langchain_throw.search.events import Classified, Widened
from langchain_throw.search.selection import Vote
from langchain_throw.search.settings import ThrowSettings, WideningSettings
from langchain_throw.search.strategies import Throw
from langchain_throw.search.widening import Widening
from tests.agents import Scripted
from tests.scripted import of_kind, play, solution

WIDENING = Widening(8, Vote(False), WideningSettings())
BY_SCORES = Calibration(bias=-3, agreeing=2, others=1, score=4)


def throw_of(reasoner, **settings):
    return reasoner.invoke("How many?", **settings).response_metadata["throw"]


def test_two_branches_that_agree_end_the_search():
    result, events = play(WIDENING, [solution([1, 1], 5)] * 8)
    assert (result.votes, result.difficulty, result.trust) == ({"5": 2}, "easy", "medium")
    assert not of_kind(Widened, events)


def test_a_disagreement_adds_as_many_branches_as_could_settle_it():
    result, events = play(WIDENING, [solution([1], 4), *[solution([1, 1], 5)] * 7])
    [widened] = of_kind(Widened, events)
    assert ([b.path for b in widened.branches], widened.width) == ([(2,), (3,)], 4)
    assert (result.votes, result.difficulty, result.indicator) == ({"5": 3, "4": 1}, "hard", 0.5)


def test_low_scores_widen_before_any_branch_has_finished():
    scripts = [solution([0.1, 1, 1, 1], 5)] * 2 + [solution([1] * 4, 5)] * 6
    result, events = play(replace(WIDENING, selection=Vote(False, BY_SCORES)), scripts)
    assert of_kind(Classified, events) == [Classified(1.0, "hard", by="scores")]
    # The third branch began after one step, and not after four.
    assert (result.votes, result.usage.depth) == ({"5": 3}, 2 + 8)


def test_a_branch_that_was_stopped_counts_as_one_that_disagrees():
    first = [solution([1], 5)] * 3
    stopped, _ = play(SampleAndSelect(5, Vote(False)), [*first, *[solution([1] * 9, 5)] * 2])
    outvoted, _ = play(SampleAndSelect(5, Vote(False)), [*first, *[solution([1], 6)] * 2])
    assert (stopped.votes, stopped.confidence) == ({"5": 3}, outvoted.confidence)


def test_forks_of_one_start_are_one_witness():
    scripts = {(0,): solution([0.5, 1], 0)} | {(0, i): solution([1], 5) for i in range(6)}
    result, _ = play(Throw(ThrowSettings(1, 0, 1, 1, 6, 2), Vote(False), False), scripts)
    assert (result.votes, result.trust) == ({"5": 6}, "low")


@pytest.mark.parametrize(
    ("settings", "own_temperature", "trust"),
    [
        ({"widening": False, "early_stop": False}, None, "high"),
        ({}, None, "medium"),
        ({"n": 1}, None, "low"),
        ({"temperature": 0}, None, "low"),
        ({"early_stop": False, "temperature": 0.05}, None, "low"),
        ({"early_stop": False}, 0.05, "low"),
    ],
)
def test_equal_answers_earn_trust_only_as_independent_samples(settings, own_temperature, trust):
    llm = Scripted(reply=lambda *_: "\\boxed{5}", temperature=own_temperature)
    assert throw_of(ThrowReasoner(llm=llm, **settings))["trust"] == trust


def test_a_confidence_is_never_shown_as_higher_than_it_is():
    shown = [written(each) for each in (0.0, 0.29, 0.927, 0.93, 0.998, 1)]
    assert shown == ["0.00", "0.29", "0.92", "0.93", "0.99", "1.00"]


def test_the_calculator_alone_is_certain():
    result = ThrowReasoner().invoke("17 * 3").response_metadata["throw"]
    assert (result["confidence"], result["trust"]) == (1, "high")


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "another/model"},
        {"prm": "another/prm"},
        {"system_prompt": "Guess."},
        {"calculator": False},
        {"thinking": True},
        {"strategy": "majority"},
    ],
)
def test_a_calibration_holds_only_for_what_it_was_fitted_on(settings, monkeypatch):
    monkeypatch.setitem(PRESETS, "smol3", replace(PRESETS["smol3"], calibration=BY_SCORES))
    assert Plan.of(ThrowReasoner(preset="smol3", n=4)).calibration == BY_SCORES
    assert Plan.of(ThrowReasoner(preset="smol3", **settings)).calibration == CAUTIOUS


def test_a_calibration_does_not_follow_its_preset_to_another_backend(tiny, server, monkeypatch):
    calibration = replace(BY_SCORES, backend="transformers")
    preset = replace(PRESETS["smol3"], model=tiny, calibration=calibration)
    monkeypatch.setitem(PRESETS, "smol3", preset)
    for url, expected in ((None, calibration), (server.url, CAUTIOUS)):
        engine = Engine(Plan.of(ThrowReasoner(preset="smol3", base_url=url)))
        assert engine.plan.calibration == expected


def outcomes(chance, count):
    draw = random.Random(0)
    for _ in range(count):
        evidence = Evidence(draw.randint(1, 5), draw.randint(0, 4), draw.random())
        yield evidence, draw.random() < chance(evidence)


def test_fitting_recovers_the_weights_and_calibrates():
    seen = [*outcomes(BY_SCORES.chance, 6000)]
    fitted = fit_calibration(seen)
    assert fitted.weights == pytest.approx(BY_SCORES.weights, abs=0.3)
    errors = [calibration_error([(c.chance(e), g) for e, g in seen]) for c in (fitted, CAUTIOUS)]
    assert errors[0] < 0.03 < 0.1 < errors[1]


def test_no_data_can_make_dissent_raise_the_confidence():
    assert fit_calibration(outcomes(lambda each: 0.2 + 0.15 * each.others, 2000)).others == 0
    with pytest.raises(InputError, match="not negative"):
        replace(CAUTIOUS, others=-1)


def test_a_few_lucky_problems_do_not_make_one_vote_trusted():
    fitted = fit_calibration([(Evidence(1, 0, 1.0), True)] * 7)
    assert fitted.chance(Evidence(1, 0, 1.0)) < 0.9


def test_widening_does_not_wait_for_a_branch_in_a_loop():
    short, endless = solution([1] * 5, 4), solution([1] * 400, None, step_length=10, end="length")
    result, _ = play(WIDENING, [short, endless, *[short] * 6])
    assert (result.answer, result.branches[1].status) == ("4", "pruned")
    assert result.usage.policy_tokens < 1100


def test_one_quick_guess_does_not_prune_every_long_solution():
    result, _ = play(WIDENING, [solution([1], 5), *[solution([1] * 200, 4, step_length=10)] * 7])
    assert result.answer == "4"
    assert sum(branch.status == "pruned" for branch in result.branches if branch.length) == 1
