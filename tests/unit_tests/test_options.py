import pytest

from langchain_throw import ThrowReasoner
from langchain_throw.assembly.engine import Engine
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import PAPER, QWEN_SMALL, SMOL, SMOL3, SMOL3_WITH_HEAD
from langchain_throw.runtime.int8 import Int8Linear
from langchain_throw.search.selection import HighestScore, Vote
from langchain_throw.search.settings import ThrowSettings
from langchain_throw.search.widening import Widening


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"temprature": 1}, "no setting 'temprature'. Did you mean 'temperature'"),
        ({"zzz": 1}, "The settings are: preset, model"),
        ({"n": 4, "k_easy": 5}, "Set k_easy between 1 and 4, or raise n"),
        ({"k_hard": 9}, "k_hard=9 cannot be kept out of n=8"),
        ({"n": 0}, "greater than or equal to 1"),
        ({"temperature": float("nan")}, "temperature"),
        ({"preset": "small"}, "'smol'"),
        ({"strategy": "majority", "selection": "highest"}, "scores nothing"),
        ({"token_budget": 7}, "under one token for each of n=8"),
        ({"strategy": "majority", "optimize": "tokens"}, "needs strategy='throw'"),
        ({"widening": True, "k_easy": 2}, "widening needs"),
        ({"chat_template_kwargs": {"tokenize": True}}, "not a variable of the template"),
        ({"stop": [""]}, "at least 1 character"),
        ({"base_url": "localhost:8000"}, "looks like http://"),
        ({"base_url": "http://localhost:1", "backend": "transformers"}, "Leave backend unset"),
    ],
)
def test_bad_settings_are_refused_at_once(fields, message):
    with pytest.raises(ValueError, match=message):
        ThrowReasoner(**fields)


def test_a_field_overrides_its_preset():
    assert (
        Plan.of(ThrowReasoner(model=SMOL.model)).preset
        == Plan.of(ThrowReasoner(preset="smol")).preset
        == SMOL
    )
    plan = Plan.of(ThrowReasoner(preset="smol", n=16, k_hard=3, score_threshold=0, max_tokens=9))
    assert (plan.search.k_easy, plan.search.k_hard) == (2 * SMOL.search.k_easy, 3)
    assert (plan.search.score_threshold, plan.max_tokens) == (0, 9)


@pytest.mark.parametrize(
    ("fields", "gigabytes", "preset"),
    [
        ({}, 0, SMOL3),
        ({}, 80, SMOL3),
        ({"model": PAPER.model}, 16, QWEN_SMALL),
        ({"model": PAPER.model}, 24, PAPER),
        ({"prm": QWEN_SMALL.prm}, 24, QWEN_SMALL),
        ({"prm": PAPER.prm}, 0, PAPER),
        ({"prm_base_url": "http://localhost:1"}, 0, PAPER),
        ({"prm": "smol-head"}, 80, SMOL),
        ({"prm": "smol3-head"}, 80, SMOL3_WITH_HEAD),
        ({"preset": "smol3", "prm": "smol3-head"}, 80, SMOL3_WITH_HEAD),
    ],
)
def test_the_preset_follows_from_what_is_named(monkeypatch, fields, gigabytes, preset):
    monkeypatch.setattr("langchain_throw.runtime.memory.total_gpu_bytes", lambda _: gigabytes * 1e9)
    assert Plan.of(ThrowReasoner(**fields)).preset == preset


def test_one_branch_is_possible():
    search = Plan.of(ThrowReasoner(n=1)).search
    assert (search.k_easy, search.k_hard) == (1, 1)


def test_the_papers_settings_can_be_asked_for():
    search = Plan.of(ThrowReasoner(paper_settings="3b-amc-aime")).search
    assert search == ThrowSettings(8, 0.5, 4, 1, 2, stage1_tokens=350, score_threshold=0.9)


def test_another_model_does_not_get_the_shipped_head():
    assert Plan.of(ThrowReasoner(model="some/model")).prm == "confidence"


def test_the_baselines_keep_their_own_rule_under_a_preset_that_votes():
    assert isinstance(
        Plan.of(ThrowReasoner(strategy="best_of_n")).strategy().selection, HighestScore
    )
    assert Plan.of(ThrowReasoner(strategy="majority")).strategy().selection == Vote(weighted=False)
    weighted = ThrowReasoner(strategy="best_of_n", selection="vote")
    assert Plan.of(weighted).strategy().selection == Vote(True, SMOL3.calibration)


def test_a_system_message_joins_the_instruction():
    question = Plan.of(ThrowReasoner(preset="smol")).question(
        [("system", "Be brief."), ("user", "One and one?")]
    )
    assert question.messages == (
        ("system", f"Be brief.\n\n{SMOL.system_prompt}"),
        ("user", "One and one?"),
    )


@pytest.mark.skipif(not Int8Linear.is_available(), reason="this CPU has no int8 kernel")
@pytest.mark.parametrize(
    ("fields", "is_int8"),
    [
        ({}, True),
        ({"preset": "smol"}, True),
        ({"preset": "smol", "dtype": "float32"}, False),
        ({"preset": "smol", "backend": "vllm"}, False),
        ({"preset": "smol", "model": "another/model"}, False),
        ({"preset": "paper"}, False),
    ],
)
def test_only_the_measured_model_is_quantized_by_default(fields, is_int8):
    assert (
        Engine(Plan.of(Options(device="cpu", **fields))).backend.weights.dtype == "int8"
    ) == is_int8


def test_a_published_prm_is_not_quantized_along_with_smol():
    engine = Engine(Plan.of(Options(preset="smol", prm="some/prm", device="cpu")))
    assert engine.scoring.weights.dtype in ("bfloat16", "float32")


@pytest.mark.parametrize(
    "fields",
    [
        {"k_easy": 2},
        {"early_stop": False},
        {"optimize": "tokens"},
        {"selection": "highest"},
        {"strategy": "majority"},
        {"prm": "some/prm"},
        {"widening": False},
    ],
)
def test_widening_gives_way_to_a_setting_that_it_would_ignore(fields):
    assert isinstance(Plan.of(ThrowReasoner(n=4)).strategy(), Widening)
    assert not isinstance(Plan.of(ThrowReasoner(**fields)).strategy(), Widening)


def test_only_the_papers_preset_has_no_calculator():
    names = "smol3", "smol", "qwen-small", "paper"
    assert [Plan.of(ThrowReasoner(preset=name)).calculator for name in names] == [1, 1, 1, 0]
