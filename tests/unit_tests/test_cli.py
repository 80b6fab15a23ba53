import io
import json
from importlib.metadata import version

import pytest
from rich.console import Console

from langchain_throw.cli.output import plain


def test_json_goes_to_standard_output_and_the_stages_to_standard_error(throw, tiny):
    code, out, err = throw(
        *("solve", "One and one?", "--json", "--model", tiny, "--seed", 1, "--no-early-stop"),
        *("--paper-settings", "1.5b-math500", "--stage1-tokens", 2, "--max-tokens", 4),
    )
    result = json.loads(out)
    assert (code, result["difficulty"], result["policy_tokens"]) == (0, "hard", 8 * 2 + 4 * 2)
    assert result.keys() >= {"solution", "answer", "confidence", "indicator", "seconds"}
    for stage in ("Stage 1:", "is hard", "Pruned branches", "Forked branch", "Stage 2:"):
        assert stage in err
    assert err.endswith("\n")  # Or in a log of both streams, the JSON would share the table's line.


def test_no_answer_is_a_failure(throw, tiny):
    code, out, err = throw("solve", "One and one?", "--model", tiny, "--max-tokens", 3)
    assert code == 1
    assert "Answer" not in out
    assert "No branch reached an answer" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["solve", " "], "Error: The question is empty"),
        (["solve", "One and one?", "--k-easy", 9], "Error: k_easy=9 cannot be kept"),
        (
            ["solve", "One and one?", "--max-tokens", 0],
            "Error: --max-tokens: Input should be greater",
        ),
        (["fit-prm", "missing.jsonl"], "Error: There is no file missing.jsonl"),
    ],
)
def test_bad_input_gets_one_line(throw, arguments, message):
    code, out, err = throw(*arguments)
    assert (code, out, len(err.splitlines())) == (1, "", 1)
    assert err.startswith(message)


def test_markup_and_escapes_stay_text():
    console = Console(file=io.StringIO(), force_terminal=True)
    console.print(plain("[red]a[/]\x1b[2J\x9b\rb\nc"))
    assert console.file.getvalue() == "[red]a[/]\\x1b[2J\\x9b\\rb\nc\n"


def test_version(throw):
    code, out, _ = throw("--version")
    assert (code, out) == (0, f"langchain-throw {version('langchain-throw')}\n")


@pytest.mark.parametrize("arguments", [["-"], []])
@pytest.mark.parametrize("typed", [b"17 * 3", b"\xef\xbb\xbf17 \xc3\x97 3\r\n\r\n"])
def test_a_question_comes_from_standard_input(throw, monkeypatch, arguments, typed):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed)))
    code, out, error = throw("solve", *arguments)
    assert (code, out.splitlines()[-1], "Trust: high" in error) == (0, "Answer: 51", True)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [(b"\n", "empty"), (b"\xff1", "UTF-8"), (b"1" * 2**23, "over")],
    ids=range(3),
)
def test_bad_standard_input_is_refused(throw, monkeypatch, typed, cause):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed)))
    code, _, error = throw("solve", "-")
    assert (code, cause in error) == (1, True)


def test_a_terminal_takes_one_question_after_another_on_one_load(throw, monkeypatch, tiny, caplog):
    terminal = io.StringIO("How many?\n\n17 * 3\nHow much?\n")
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", terminal)
    caplog.set_level("INFO", "langchain_throw")
    code, out, error = throw("solve", "--model", tiny, "--max-tokens", 4, "--dtype", "float16")
    assert (code, out.count("Answer: 51"), error.count("No branch reached")) == (0, 1, 2)
    assert caplog.text.count("Loading") == 1
