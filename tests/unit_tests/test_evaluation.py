"""`throw eval`, `replay` and `tune`."""

import json
import random
from dataclasses import asdict, replace

import pytest
from filelock import FileLock

from langchain_throw import ThrowReasoner
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import PAPER
from langchain_throw.config.strategies import SELECTIONS
from langchain_throw.evaluation import tuning
from langchain_throw.evaluation.intervals import accuracy_interval, difference_interval
from langchain_throw.evaluation.recordings import Recording
from langchain_throw.evaluation.records import is_right
from langchain_throw.evaluation.replay import replay_pool
from langchain_throw.search.confidence import CAUTIOUS
from langchain_throw.search.selection import Vote
from langchain_throw.search.strategies import Throw
from langchain_throw.search.widening import Widening
from tests.scripted import play, tokens_of

RULES = {name: rule(CAUTIOUS) for name, rule in SELECTIONS.items()}


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def evaluate(throw, tiny, tmp_path):
    problems = [{"problem": f"{index} + 1?", "answer": index + 1} for index in range(3)]
    file = write_lines(tmp_path / "problems.jsonl", problems)

    def run(*flags, out="run"):
        model = "--model", tiny, "--max-tokens", 12, "--dtype", "float32"
        code, text, err = throw("eval", file, "--out", tmp_path / out, "--json", *model, *flags)
        return json.loads(text) if code == 0 else " ".join(err.split())

    run.records, run.file = tmp_path / "run" / "records.jsonl", file
    return run


def test_one_run_holds_several_strategies_sizes_and_seeds(evaluate):
    report = evaluate(
        *("--strategy", "throw", "--baseline", "best_of_n,beam_search", "--n", 2, "--n", 4),
        *("--seed", "0,1", "--stage1-tokens", 4),
    )
    records = read_lines(evaluate.records)
    assert len({(r["index"], r["variant"], r["seed"]) for r in records}) == len(records) == 36
    assert (report["problems"], report["variant"], report["accuracy"]) == (3, "throw+bound n=2", 0)
    assert [row["policy_tokens"] for row in report["variants"][2:4]] == [2 * 12, 4 * 12]
    assert 0 < report["policy_seconds"] < report["seconds"]
    assert {line["equation"] for line in report["cost_model"]} == {4, 5, 6, 7, 8, 9}
    assert len(report["comparisons"]) == 4
    assert all(len(b["steps"]) == len(b["scores"]) for r in records for b in r["branches"])
    names = {path.name for path in evaluate.records.parent.iterdir()}
    assert names >= {"report.json", "accuracy.png", "indicator.png", "latency.png"}


@pytest.mark.parametrize("lost", [1, 40], ids=["its line break", "its end"])
def test_a_run_resumes_after_a_kill_with_nothing_lost_or_doubled(evaluate, lost):
    evaluate("--batch", out="whole")
    evaluate("--limit", 2)
    before = evaluate.records.read_bytes()
    evaluate.records.write_bytes(before[:-lost])
    assert evaluate()["problems"] == 3
    assert evaluate.records.read_bytes().startswith(before if lost == 1 else before.split(b"\n")[0])
    whole = read_lines(evaluate.records.parent.with_name("whole") / "records.jsonl")
    resumed = [(r["index"], r["solution"]) for r in read_lines(evaluate.records)]
    assert resumed == sorted((r["index"], r["solution"]) for r in whole)
    assert evaluate("--limit", 1)["problems"] == 1


def test_a_run_refuses_to_resume_as_something_else(evaluate):
    evaluate("--limit", 2)
    before = evaluate.records.read_text()
    assert "temperature was 0.7 and is now 1.0" in evaluate("--temperature", 1)
    assert "seeds was [0] and is now [1]" in evaluate("--seed", 1)
    with FileLock(evaluate.records.with_name(".lock")):
        assert "Another `throw eval`" in evaluate()
    evaluate.records.write_text("{broken\n" + before)
    assert "line 1: not valid JSON" in evaluate()
    evaluate.records.write_text(before)
    evaluate.file.write_text(evaluate.file.read_text().replace("1 + 1", "9 + 9"))
    assert "line 2 is not the problem" in evaluate()
    assert evaluate.records.read_text() == before


def test_settings_are_checked_against_the_n_that_is_given(evaluate):
    assert evaluate("--n", 12, "--k-easy", 10, "--limit", 1)["n"] == 12


def test_a_full_disk_keeps_the_records(evaluate, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    evaluate("--limit", 1)
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        assert "(No space left on device). The records so far are kept" in evaluate()
    assert evaluate()["problems"] == len(read_lines(evaluate.records)) == 3


def test_a_problem_that_cannot_run_is_named_before_the_weights_load(evaluate, monkeypatch):
    monkeypatch.setattr("langchain_throw.runtime.loading.TreeModel", None)
    write_lines(evaluate.file, [{"problem": text, "answer": 1} for text in ("?", "x" * 2000)])
    assert "line 2: The question is too long" in evaluate()


def test_replaying_a_recorded_pool_gives_what_the_live_search_did(evaluate, throw):
    flags = "--stage1-tokens", 60, "--score-threshold", 0.3
    live = evaluate("--baseline", "best_of_n", "--max-tokens", 150, *flags)
    code, out, _ = throw("replay", evaluate.records.parent, "--json", *flags)
    replayed = json.loads(out)
    assert code == 0
    assert live["policy_tokens"] < live["variants"][1]["policy_tokens"]
    for key in ("problems", "policy_tokens", "depth", "hard_share"):
        assert replayed[key] == live[key]


@pytest.fixture
def recording(tmp_path):
    """A PRM that is mostly right. With a byte-level tokenizer, a step is 50 to 150 tokens."""
    draw = random.Random(0)

    def sample(ease):
        is_sound = draw.random() < ease
        steps = ["x" * draw.randint(50, 150) for _ in range(draw.randint(2, 8))]
        steps.append(rf"\boxed{{{1 if is_sound else draw.randint(2, 3)}}}")
        return {
            "steps": steps,
            "scores": [draw.uniform(0.95 if is_sound else 0.6, 1) for _ in steps],
        }

    rows = [
        {"problem": f"{index}?", "answer": 1, "samples": [sample(index / 20) for _ in range(8)]}
        for index in range(20)
    ]
    return write_lines(tmp_path / "recording.jsonl", rows)


@pytest.mark.parametrize("selection", SELECTIONS)
def test_replay_charges_what_a_search_token_by_token_pays(recording, tiny, selection):
    strategy = Throw(replace(PAPER.search, k_hard=4, branch_factor=1), RULES[selection])
    for pool in Recording(recording, tiny).pools(8):
        scripts = [
            tokens_of(zip(each.steps, each.step_tokens, each.scores, strict=True))
            for each in pool.samples
        ]
        slow = play(strategy, scripts)[0]
        fast = replay_pool(pool, replace(strategy, settings=PAPER.search))
        assert (fast.solution, fast.indicator) == (slow.solution, slow.indicator)
        assert (fast.usage.policy_tokens, fast.usage.depth) == (
            slow.usage.policy_tokens,
            slow.usage.depth,
        )


def test_replay_reports_the_papers_comparisons(throw, recording, tiny):
    arguments = "replay", recording, "--tokenizer", tiny, "--stage1-tokens", "150,350"
    report = json.loads(throw(*arguments, "--json")[1])
    rows = {row["variant"]: row for row in report["variants"]}
    lengths = [
        len("\n\n".join(s["steps"])) for row in read_lines(recording) for s in row["samples"]
    ]
    assert rows["best_of_n n=8"]["policy_tokens"] == pytest.approx(sum(lengths) / 20)
    against = report["comparisons"][0]
    assert against["tokens_saved"] == pytest.approx(1 - report["policy_tokens"] * 20 / sum(lengths))
    gap = report["accuracy"] - rows["best_of_n n=8"]["accuracy"]
    assert against["accuracy_difference"] == pytest.approx(gap)
    assert report["indicator"]["correlation"] < -0.3
    assert "unforked" in throw(*arguments)[1]


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({}, ["--n", 16], "more than the 8 samples"),
        ({}, ["--strategy", "beam_search"], "must run live"),
        ({}, ["--strategy", "bean"], "'bean' is no value for strategy"),
        ({"samples": [{"steps": ["a"], "scores": [2]}]}, [], "line 1: samples.0.scores.0"),
        ({"samples": [{"steps": ["a"], "scores": []}]}, [], "line 1: a sample needs one score"),
    ],
)
def test_replay_names_what_is_wrong(throw, recording, tiny, change, flags, message):
    write_lines(recording, [row | change for row in read_lines(recording)])
    code, _, err = throw("replay", recording, "--tokenizer", tiny, *flags)
    assert code == 1
    assert message in err


def test_tune_writes_a_preset_that_does_what_it_reported(throw, recording, tiny, tmp_path):
    out = tmp_path / "tuned.json"
    flags = "--tokenizer", tiny, "--json"
    report = json.loads(throw("tune", recording, "--out", out, "--score-threshold", 0.9, *flags)[1])
    train, held_out = report["train"], report["held_out"]
    assert (train["problems"], held_out["problems"]) == (14, 6)
    assert train["accuracy"] >= train["baseline_accuracy"]
    assert train["tokens_saved"] > 0.3
    replayed = json.loads(throw("replay", recording, "--preset", out, *flags)[1])
    for key in ("accuracy", "policy_tokens"):
        assert replayed[key] == pytest.approx((14 * train[key] + 6 * held_out[key]) / 20)
    assert Plan.of(ThrowReasoner(preset=out)).model == PAPER.model


def test_held_out_problems_have_no_say_in_the_choice(recording, tiny):
    pools = list(Recording(recording, tiny).pools(8))
    grid = tuning.Grid(stage1_tokens=[150, 350], score_threshold=[0.9])
    chosen, report = tuning.tune(pools, PAPER, grid, 0.3, 0)
    for index in random.Random(0).sample(range(20), 20)[:6]:
        pools[index] = replace(pools[index], problem=replace(pools[index].problem, answer="2"))
    again, other = tuning.tune(pools, PAPER, grid, 0.3, 0)
    assert (again, other["train"]) == (chosen, report["train"])
    assert other["held_out"] != report["held_out"]


def test_settings_that_tuning_treats_as_one_do_give_one_outcome(recording, tiny):
    settings = random.Random(0).sample(tuning.Grid().settings(PAPER), 40)
    for pool in list(Recording(recording, tiny).pools(8))[::4]:
        results = [replay_pool(pool, Throw(s, RULES[rule])) for s, rule in settings]
        expected = [(is_right(r.answer, pool.problem), r.usage.policy_tokens) for r in results]
        assert list(tuning._outcomes(pool, 8, settings, RULES))[2:] == expected


def test_tuning_calibrates_and_widens(throw, recording, tiny, tmp_path):
    out = tmp_path / "tuned.json"
    flags = "--tokenizer", tiny, "--widening", "--tolerance", 0.5, "--out", out, "--json"
    report = json.loads(throw("tune", recording, *flags, "--selection", "majority")[1])
    plan = Plan.of(Options(preset=out))
    assert asdict(plan.calibration) == report["preset"]["calibration"] != asdict(CAUTIOUS)
    assert plan.strategy() == Widening(8, Vote(False, plan.calibration), plan.widths)
    assert 0 < report["calibration_error"] < 0.5
    assert Plan.of(Options(preset=out, model=tiny)).calibration == CAUTIOUS


def test_intervals():
    assert accuracy_interval([1] * 8 + [0] * 2) == pytest.approx([0.490, 0.943], abs=1e-3)
    assert difference_interval([1] * 16 + [-1] * 6 + [0] * 78) == pytest.approx(
        [0.008, 0.188], abs=1e-3
    )
    assert difference_interval([0] * 10)[1] > 0.1
