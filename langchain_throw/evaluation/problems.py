"""Read problems and their answers from a JSONL, JSON or CSV file, or from the Hub."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from langchain_throw.answers import extract_answer
from langchain_throw.errors import InputError, first_line, missing_extra

_PROBLEM_NAMES = ("problem", "question")
# (repository, configuration, split)
_DATA_SETS = {
    "math500": ("HuggingFaceH4/MATH-500", None, "test"),
    "amc23": ("math-ai/amc23", None, "test"),
    "aime24": ("HuggingFaceH4/aime_2024", None, "train"),
    "gsm8k": ("openai/gsm8k", "main", "test"),
}
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d{1,2}|\d{4,})")
_Rows = Iterator[tuple[str, Any]]
"""Each row with its place in the file, for error messages."""


@dataclass(frozen=True)
class Problem:
    text: str
    answer: str
    place: str = field(default="", compare=False)


def read_problems(path: Path) -> list[Problem]:
    """`path` may also be the name of a benchmark, if there is no such file."""
    name = str(path).lower().replace("-", "")
    rows = _hub_rows(name) if name in _DATA_SETS and not path.is_file() else _file_rows(path)
    if not (problems := [problem_from(place, row) for place, row in rows]):
        raise InputError(f"{path} holds no problems. Give it rows with a problem and an answer.")
    return problems


def _hub_rows(name: str) -> _Rows:
    try:
        from datasets import load_dataset
    except ModuleNotFoundError as error:
        raise InputError(missing_extra(f"Loading {name} by name", "datasets")) from error
    repository, configuration, split = _DATA_SETS[name]
    try:
        rows = load_dataset(repository, configuration, split=split)
    except Exception as error:  # datasets raises its HTTP library's errors too
        raise InputError(
            f"{repository} cannot be downloaded ({first_line(error)}). Check the connection, or "
            "name a file of problems."
        ) from error
    return ((f"{repository}, row {number}", row) for number, row in enumerate(rows, 1))


def _file_rows(path: Path) -> _Rows:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Name a UTF-8 text file, or one of "
            f"{', '.join(_DATA_SETS)}."
        ) from error
    is_json = re.match(r"\s*(\{|\[\s*[]{\d\"])", text)
    return _json_rows(path, text) if is_json else _csv_rows(path, text)


def _json_rows(path: Path, text: str) -> _Rows:
    is_array = text.lstrip().startswith("[")
    for offset, document in enumerate([text] if is_array else text.split("\n")):
        if not document.strip():
            continue
        try:
            # Numbers stay as typed: a float would round a long answer.
            value = json.loads(document, parse_float=str, parse_int=str)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {offset + error.lineno}: not valid JSON ({error.msg}). "
                "Write one object a line, or one array of objects."
            ) from error
        if is_array:
            yield from ((f"{path}, item {index}", row) for index, row in enumerate(value, 1))
        else:
            yield f"{path}, line {offset + 1}", value


def _csv_rows(path: Path, text: str) -> _Rows:
    # The header tells both where the table starts and which separator it uses.
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            header = next(filter(_is_header, reader), None)
            if header is None:
                continue
            names, start = list(map(_name, header)), reader.line_num + 1
            if "answer" not in names or set(names).isdisjoint(_PROBLEM_NAMES):
                missing = "'problem' (or 'question')" if "answer" in names else "'answer'"
                raise InputError(f"{path}, line {start - 1}: the header has no column {missing}.")
            for row in reader:
                place, start = f"{path}, line {start}", reader.line_num + 1
                if any(row[len(header) :]):
                    raise InputError(f"{place}: too many cells. Quote text with a {delimiter!r}.")
                if any(map(str.strip, row)) and row != header:
                    cells = dict(zip(names, row, strict=False))
                    # A spreadsheet that separates with semicolons writes 2.5 as 2,5.
                    if delimiter == ";" and _DECIMAL_COMMA.fullmatch(cells.get("answer", "")):
                        raise InputError(
                            f"{place}: the answer {cells['answer']} could be a decimal or a list. "
                            "Write a decimal with a point, and a list with a space after the comma."
                        )
                    yield place, cells
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Check quotes.") from error
        return
    raise InputError(
        f"{path}, line 1: there is no header with the columns 'problem' and 'answer'. Add one."
    )


def _is_header(row: list[str]) -> bool:
    names = set(map(_name, row)) - {""}
    return len(names) > 1 and not names.isdisjoint(["answer", *_PROBLEM_NAMES])


def _name(column: str) -> str:
    return column.strip().lower()


def problem_from(place: str, row: Any) -> Problem:
    cells = row.items() if isinstance(row, dict) else ()
    values = {
        _name(k): str(value).strip() for k, value in cells if type(value) in (str, int, float)
    }
    text = next(filter(None, map(values.get, _PROBLEM_NAMES)), None)
    if not text or not (answer := values.get("answer")):
        missing = "'answer'" if text else "'problem' (or 'question')"
        raise InputError(f"{place}: there is no {missing}. Every row needs one.")
    # An answer may come as a worked solution, as in GSM8K.
    return Problem(text, extract_answer(answer) or answer, place)
