"""Read problems and their answers from a JSONL, JSON or CSV file."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langchain_throw.answers import extract_answer
from langchain_throw.errors import InputError

_PROBLEM_NAMES = ("problem", "question")
_Rows = Iterator[tuple[str, Any]]
"""Each row with its place in the file, for error messages."""


@dataclass(frozen=True)
class Problem:
    text: str
    answer: str


def read_problems(path: Path) -> list[Problem]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read ({error}). Name a UTF-8 text file.") from error
    rows = _json_rows(path, text) if text.lstrip().startswith(("{", "[")) else _csv_rows(path, text)
    if not (problems := [_problem(place, row) for place, row in rows]):
        raise InputError(f"{path} holds no problems. Give it rows with a problem and an answer.")
    return problems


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
            header = next((row for row in reader if "answer" in map(_name, row) and row[1:]), None)
            if header is None:
                continue
            for row in reader:
                place = f"{path}, line {reader.line_num}"
                if any(row[len(header) :]):
                    raise InputError(f"{place}: too many cells. Quote text with a {delimiter!r}.")
                if any(map(str.strip, row)) and row != header:
                    yield place, dict(zip(header, row, strict=False))
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Check quotes.") from error
        return
    raise InputError(f"{path} has no header with the columns 'problem' and 'answer'. Add one.")


def _name(column: str) -> str:
    return column.strip().lower()


def _problem(place: str, row: Any) -> Problem:
    cells = row.items() if isinstance(row, dict) else ()
    values = {_name(key): value.strip() for key, value in cells if isinstance(value, str)}
    text = next(filter(None, map(values.get, _PROBLEM_NAMES)), None)
    if not text or not (answer := values.get("answer")):
        missing = "'answer'" if text else "'problem' (or 'question')"
        raise InputError(f"{place}: there is no {missing}. Every row needs one.")
    # An answer may come as a worked solution, as in GSM8K.
    return Problem(text, extract_answer(answer) or answer)
