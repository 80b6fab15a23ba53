import pytest
import torch
from safetensors.torch import save_file

from langchain_throw import ThrowReasoner
from langchain_throw.assembly.engine import Engine
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import SMOL, SMOL3
from langchain_throw.errors import InputError, ModelLoadError
from langchain_throw.evaluation.columns import Problem
from langchain_throw.evaluation.recordings import Pool, Sample
from langchain_throw.evaluation.replay import replay_pool
from langchain_throw.scorers import head
from langchain_throw.scorers.source import SHIPPED_HEADS
from langchain_throw.search.selection import HighestScore
from langchain_throw.search.settings import ThrowSettings
from langchain_throw.search.strategies import Throw
from langchain_throw.training.fitting import Siblings, fit_weights
from langchain_throw.training.heads import HeadTraining
from langchain_throw.training.samples import SampleStore, Screening, sample_into
from langchain_throw.training.validation import Report, auc, cross_validate

PROBLEMS = [Problem(f"{index} + 1?", str(index + 1)) for index in range(6)]


@pytest.mark.parametrize(("name", "preset"), [("smol-head", SMOL), ("smol3-head", SMOL3)])
def test_a_shipped_head_is_small_and_brings_its_backbone(name, preset):
    assert SHIPPED_HEADS[name].stat().st_size < 2_000_000
    assert head.Head.load(name).backbone == Plan.of(Options(prm=name)).model == preset.model


def test_a_head_refuses_another_backbone(tiny):
    with pytest.raises(ModelLoadError, match=r"SmolLM2-1\.7B.*prm='confidence'"):
        ThrowReasoner(preset="smol", model=tiny).invoke("One and one?")


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "some other safetensors file"),
        ({"format": head.FORMAT, "format_version": "2"}, "version 2.*Upgrade"),
        ({"format": head.FORMAT, "format_version": "1"}, "not a PRM head"),
    ],
)
def test_other_files_are_refused(tmp_path, metadata, message):
    save_file({"x": torch.zeros(1)}, tmp_path / "head", metadata)
    with pytest.raises(ModelLoadError, match=message):
        head.Head.load(str(tmp_path / "head"))


def test_auc_counts_a_tie_as_half():
    is_right = torch.tensor([True, True, False, False])
    assert auc(torch.tensor([0.9, 0.5, 0.5, 0.1]), is_right) == 3.5 / 4
    assert auc(torch.tensor([0.9, 0.5]), is_right[:2]) is None


def test_fitting_finds_the_bad_step_from_final_answers_alone():
    torch.manual_seed(0)
    solutions = [torch.randn(length, 40) for length in torch.randint(1, 6, (1200,)).tolist()]
    is_right = torch.rand(1200) < 0.5
    for steps, right in zip(solutions, is_right, strict=True):
        steps[torch.randint(len(steps), ()), :20] += 0 if right else 2
    starts = range(0, 1000, 4)
    weights = fit_weights([Siblings(solutions[i : i + 4], is_right[i : i + 4]) for i in starts])
    scores = Siblings(solutions[1000:], is_right[1000:]).scores(weights)
    assert auc(scores, is_right[1000:]) > 0.9
    assert scores.mean().item() == pytest.approx(0.5, abs=0.1)


def test_validation_gives_no_credit_for_remembering_a_problem():
    torch.manual_seed(0)
    problems = [
        Siblings([torch.randn(1, 2000)] * 8, torch.full((8,), index % 2 == 0))
        for index in range(100)
    ]
    weights = fit_weights(problems)
    assert Report.of(problems, [each.scores(weights) for each in problems]).auc > 0.99
    assert Report.of(problems, cross_validate(problems)).auc < 0.7


def test_the_further_solutions_of_hard_problems_do_not_lower_one_samples_accuracy():
    grades = [True, True], [True, False, False, False, False, False]
    problems = [Siblings([], torch.tensor(each)) for each in grades]
    report = Report.of(problems, [torch.arange(len(each)) for each in grades])
    assert (report.solutions, report.one_sample_accuracy) == (8, 0.75)
    assert (report.highest_score_accuracy, report.auc_within_problem) == (0.5, 0)


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [(r"\boxed{0.5}", r"\boxed{1/2}", 2), (r"\boxed{1}", r"\boxed{2}", 5), ("Hm", "Hm", 5)],
)
def test_only_a_problem_whose_first_solutions_differ_gets_more(first, second, count):
    texts = [first, second, *[r"\boxed{1}"] * 3]
    samples = [Sample(steps=[text], scores=[1], step_tokens=[4]) for text in texts]
    result = replay_pool(Pool(0, PROBLEMS[0], samples), Screening(5))
    assert [b.status for b in result.branches].count("finished") == count
    assert result.usage.policy_tokens == 4 * count


def test_a_fork_is_stored_with_the_features_of_its_start(tiny, tmp_path):
    options = Options(model=tiny, seed=0, n=4, max_tokens=400, calculator=False, temperature=9)
    engine, store = Engine(Plan.of(options)), SampleStore(tmp_path, "", (1,), 4)
    settings = ThrowSettings(4, 0, k_easy=1, k_hard=1, branch_factor=2, stage1_tokens=200)
    strategy = Throw(settings, HighestScore(), early_stop=False)
    asked = [engine.plan.question([("user", "One and one?")])]
    [(question, branches)] = sample_into(store, engine, asked, strategy)
    first, second = (s for s, b in zip(store.read(question), branches, strict=True) if b.path[1:])
    assert [len(each.features) for each in (first, second)] == [len(first.steps), len(second.steps)]
    assert first.steps[0] == second.steps[0]
    assert torch.equal(first.features[0], second.features[0])


def training(tiny, out, problems=PROBLEMS, **fields):
    options = Options(model=tiny, n=2, max_tokens=6, **fields)
    return HeadTraining(options, problems, out)


def test_sampling_resumes_and_never_mixes_settings(tiny, tmp_path):
    out = tmp_path / "head"
    for stored in training(tiny, out).sample():
        if stored == 2:
            break
    assert list(training(tiny, out).sample()) == [2, 3, 4, 5, 6]
    assert list(training(tiny, out).sample()) == [6]
    assert next(training(tiny, out, temperature=1).sample()) == 0


def test_data_that_cannot_teach_a_head_is_refused(tiny, tmp_path):
    with pytest.raises(InputError, match="at least 5 different problems, not 1"):
        training(tiny, tmp_path / "head", PROBLEMS[:1] * 9)
    hopeless = training(tiny, tmp_path / "head")
    list(hopeless.sample())
    with pytest.raises(InputError, match="All 12 solutions are wrong"):
        hopeless.fit()
    assert not (tmp_path / "head").exists()
