import io
import json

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
