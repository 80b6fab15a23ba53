"""What a released version stored must keep opening, and no command may write over it."""

import json
import shutil
from pathlib import Path

import pytest

from langchain_throw.errors import InputError
from langchain_throw.files import write_whole
from langchain_throw.runtime.model import TreeModel
from tests.checkpoints import SMALL_MODEL

FLAGS = ["--model", SMALL_MODEL, "--n", 4, "--max-tokens", 64, "--dtype", "float32"]
FLAGS += ["--system-prompt", 'Solve the math problem. End with "The answer is" and the number.']


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("stored_v1"), tmp_path / "v1"))


@pytest.fixture
def _nothing_is_sampled(monkeypatch):
    monkeypatch.setattr(TreeModel, "forward", lambda *_: pytest.fail("sampled again"))


def load(path):
    return json.loads(Path(path).read_text())


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_run_replays_to_the_same_figures(throw):
    code, out, _ = throw("replay", "run", "--json")
    assert code == 0
    assert json.loads(out)["variants"] == load("replay.json")["variants"]


@pytest.mark.usefixtures("_nothing_is_sampled")
def test_a_run_resumes_with_the_settings_that_it_had(throw):
    before = load("run/report.json")
    command = "eval", "problems.jsonl", "--out", "run", *FLAGS
    command += "--stage1-tokens", 16, "--baseline", "best_of_n"
    assert throw(*command)[0] == 0
    assert load("run/report.json") == before
    assert "calculator was False" in throw(*command, "--calculator")[2]


def test_a_run_tunes_to_the_same_preset(throw):
    assert throw("tune", "run", "--out", "again.json")[0] == 0
    expected = load("tuned.json")["preset"] | {"calculator": False, "widening": False}
    assert expected.items() <= load("again.json")["preset"].items()


def test_a_preset_and_a_head_give_the_same_solution(throw):
    flags = "--preset", "tuned.json", "--prm", "head.safetensors", "--dtype", "float32"
    result = json.loads(throw("solve", *flags, "--seed", 0, "--json", "What is 2 + 3?")[1])
    assert all(result[key] == load("solve.json")[key] for key in ("solution", "answer"))


@pytest.mark.usefixtures("_nothing_is_sampled")
def test_a_head_is_refitted_from_its_samples(throw):
    code, out, _ = throw("fit-prm", "problems.jsonl", "--out", "head.safetensors", "--json", *FLAGS)
    assert (code, json.loads(out)["solutions"]) == (0, 40)


def test_an_empty_sample_file_is_sampled_again(throw):
    (emptied := next(Path("head.safetensors.samples").iterdir())).write_bytes(b"")
    assert throw("fit-prm", "problems.jsonl", "--out", "head.safetensors", *FLAGS)[0] == 0
    assert emptied.stat().st_size


@pytest.mark.parametrize(
    "command",
    [
        "tune run --out run/records.jsonl",
        "tune run --out run/run.json",
        "tune run --out solve.json",
        "tune run --preset tuned.json --out tuned.json",
        "replay run --out run",
        "fit-prm problems.jsonl --out problems.jsonl",
        "fit-prm problems.jsonl --out tuned.json",
        "solve 2+2 --html tuned.json",
    ],
)
def test_no_output_replaces_an_input_or_another_kind_of_file(throw, command):
    before = contents()
    code, _, error = throw(*command.split())
    assert (code, contents()) == (1, before)
    assert "Name another" in error


def test_a_failed_write_leaves_the_old_file(throw, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    before = contents()
    monkeypatch.setattr("os.fsync", fail)
    code, _, error = throw("tune", "run", "--out", "tuned.json")
    assert (code, "No space left" in error) == (1, True)
    with pytest.raises(InputError, match="unchanged"):
        write_whole(Path("head.safetensors"), b"new")
    assert contents() == before
