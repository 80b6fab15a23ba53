import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from langchain_throw.errors import InputError
from langchain_throw.evaluation.columns import Problem
from langchain_throw.evaluation.problems import read_problems
from langchain_throw.evaluation.records import is_right

FILES = Path(__file__).with_name("problem_files")


def read(tmp_path, text):
    path = tmp_path / "problems"
    path.write_bytes(text.encode())
    return read_problems(path)


@pytest.mark.parametrize(
    "text",
    [
        '{"problem": "Add 1, 2", "answer": "3"}\n',
        '\ufeff\r\n{"Question": "Add 1, 2", "Answer": 3}\r\n\r\n',
        '[{"question": "Add 1, 2",\n"answer": "1 + 2 = 3\\n#### 3"}]',
        'problem,answer\n"Add 1, 2",3\n',
        "\ufeffMy problems;;\r\n\r\nid; Question ;ANSWER\r\n;;\r\n1;Add 1, 2;3\r\n",
        "answer\tproblem\n3\tAdd 1, 2",
        "[Draft] my problems\nproblem;answer\nAdd 1, 2;3",
        'problem,answer\r"Add 1, 2",3\r',
        '{"a": {"question": "Add 1, 2", "final answer": 3}}',
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == [Problem("Add 1, 2", "3")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("problem,answer\n", "holds no problems"),
        ('{"problem": "a", "answer": 1}\n\n{"problem": "b"', "line 3: not valid JSON"),
        ('{"problem": "a"}', "line 1: there is no 'answer'"),
        ("[1]", "item 1: there is no 'problem'"),
        ("problem,answer\nAdd 1, 2,3", "line 2: too many cells"),
        ("Title\nproblem,level\na,b", "line 2: the header has no column 'answer'"),
        ('problem,answer\n\n"a,1\nb,2', "line 3: .*Close the quote"),
        ("problem;answer\nFind both roots;2,5", "line 2: the answer '2,5' could be a decimal"),
        ("problem;answer\nWhat is 9/8?;1,125", "line 2: the answer '1,125' could be a decimal"),
        ("problem,answer\nWhat is 6/8?,4-Mar", "line 2: a spreadsheet seems to have changed"),
        ("problem,question,answer\nA has 2.,How many?,2", "both 'problem' and 'question'"),
        ("problem,answer,Answer\nHalve 4,2,3", "'answer' twice"),
        ('{"problem": "Find \\sqrt{4}", "answer": 2}', "Write each backslash twice"),
        ("PK\x03\x04", "a workbook"),
        ("PAR1", "a Parquet file"),
    ],
)
def test_a_broken_file_names_the_place(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_benchmark_is_loaded_by_name(monkeypatch):
    def load_dataset(repository, configuration, split):
        return [{"id": 0, "question": f"{repository} {split}", "answer": 27.0}]

    monkeypatch.setitem(sys.modules, "datasets", SimpleNamespace(load_dataset=load_dataset))
    assert read_problems(Path("AMC23")) == [Problem("math-ai/amc23 test", "27.0")]
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputError, match=r"pip install .*\[datasets\]"):
        read_problems(Path("MATH-500"))


@pytest.mark.parametrize(
    ("name", "first_text", "answers"),
    [
        ("body_and_question.json", "of them. How many jars are left?", ["19", "48"]),
        ("body_and_unit_in_brackets.jsonl", "a tray. How many mugs", ["14", "2.5"]),
        ("options_apart.jsonl", "prime?\nA) 21 B) 27 C) 29 D) 33", ["C", "49"]),
        ("numbered_problem_column.csv", "What is 2+2?", ["4", "6"]),
        ("decimal_comma.csv", "What is 9/8?", ["1.125", "2.5"]),
        ("decimal_comma.tsv", "What is 5/2?", ["2.5"]),
        ("input_target.jsonl", "Ravi had 40", ["25", "36"]),
        ("final_answer_list.jsonl", "the least prime", ["23", "-3, 3"]),
        ("solution_only.jsonl", "Solve $3x", ["7", "32"]),
        ("one_object_indented.json", "Solve $3x", ["7"]),
        ("wrapped_list.json", "What is 8*8?", ["64"]),
    ],
)
def test_the_layouts_of_public_data_sets(name, first_text, answers):
    problems = read_problems(FILES / name)
    assert first_text in problems[0].text
    assert all(is_right(a, problem) for a, problem in zip(answers, problems, strict=True))
    assert not is_right("1125", problems[0])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("choices_with_index.jsonl", "line 1: the answer 2 may be the index of a choice"),
        ("single_backslash.jsonl", "line 1: 'problem' has a single backslash"),
        ("unclosed_quote.csv", "line 2: .*Close the quote"),
        ("nan_answer.jsonl", "line 2: there is no 'answer'"),
        ("one_empty_answer.jsonl", "line 2: there is no 'answer'"),
        ("no_header.tsv", "no header"),
        ("number_placeholders.csv", "'Numbers', 'Equation' are left out"),
    ],
)
def test_a_slip_is_named(name, message):
    with pytest.raises(InputError, match=message):
        read_problems(FILES / name)


def test_a_text_column_that_is_left_out_is_named(tmp_path, caplog):
    read(tmp_path, "id,hint,problem,answer\n1,Tom has 4.,How many has Tom?,4")
    assert "left out: 'hint'." in caplog.text


def test_excels_unicode_text_is_read_and_a_legacy_encoding_is_named(tmp_path):
    path, text = tmp_path / "problems.txt", "problem\tanswer\r\nHalve €5\t2.5\r\n"
    path.write_bytes(text.encode("utf-16"))
    assert read_problems(path) == [Problem("Halve €5", "2.5")]
    path.write_bytes(text.encode("cp1252"))
    with pytest.raises(InputError, match="line 2: the text is not UTF-8"):
        read_problems(path)


def test_one_single_backslash_amid_doubled_ones_is_read_as_latex(tmp_path, caplog):
    [problem] = read(tmp_path, r'{"problem": "\\sqrt{4} \times 2", "answer": 4}')
    assert problem.text == r"\sqrt{4} \times 2"
    assert "single backslash" in caplog.text
