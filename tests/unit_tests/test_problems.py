import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from langchain_throw.errors import InputError
from langchain_throw.evaluation.problems import Problem, read_problems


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
        ("Title\nproblem,solution\na,b", "line 2: the header has no column 'answer'"),
        ('problem,answer\n\n"a,1\nb,2', "line 3: there is no 'answer'"),
        ("problem;answer\nHalve 5;2,5", "line 2: the answer 2,5 could be a decimal or a list"),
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
