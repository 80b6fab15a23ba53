"""Read problems and their answers from a JSONL, JSON or CSV file, or from the Hub."""

import logging
import re
from dataclasses import replace
from pathlib import Path

from langchain_throw.errors import InputError, first_line, missing_extra
from langchain_throw.evaluation.columns import Problem, is_header, problem_from
from langchain_throw.evaluation.tables import Row, read_rows

logger = logging.getLogger("langchain_throw")

# (repository, configuration, split)
_DATA_SETS = {
    "math500": ("HuggingFaceH4/MATH-500", None, "test"),
    "amc23": ("math-ai/amc23", None, "test"),
    "aime24": ("HuggingFaceH4/aime_2024", None, "train"),
    "gsm8k": ("openai/gsm8k", "main", "test"),
}
_WITH_COMMA = re.compile(r"([^\d,]{0,2})(\d+|\d{1,3}(?:[. \xa0\u202f]\d{3})+),(\d+)([^\d,]*)")
_ASKS_FOR_A_LIST = re.compile(r"\b(?:all|both|roots|solutions|values|commas?|list)\b|\^", re.I)


def read_problems(path: Path) -> list[Problem]:
    """`path` may also be the name of a benchmark, if there is no such file."""
    name = str(path).lower().replace("-", "")
    if name not in _DATA_SETS and not path.exists():
        raise InputError(f"There is no file {path}. Name one, or {', '.join(_DATA_SETS)}.")
    rows = (
        read_rows(path, is_header) if path.is_file() or name not in _DATA_SETS else _hub_rows(name)
    )
    if not rows:
        raise InputError(f"{path} holds no problems. Give it rows with a problem and an answer.")
    read = [problem_from(row.place, row.cells) for row in rows]
    if left_out := dict.fromkeys(column for _, columns in read for column in columns):
        logger.warning("%s: these columns are left out: %s.", path, ", ".join(map(repr, left_out)))
    problems = [problem for problem, _ in read]
    return _with_decimal_points(problems, rows[0].delimiter) if rows[0].delimiter else problems


def _hub_rows(name: str) -> list[Row]:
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
    return [Row(f"{repository}, row {number}", row) for number, row in enumerate(rows, 1)]


def _with_decimal_points(problems: list[Problem], delimiter: str) -> list[Problem]:
    """Many spreadsheets write 2.5 as 2,5. The file's other answers tell whether this one does."""
    commas = {p.place: comma for p in problems if (comma := _WITH_COMMA.fullmatch(p.answer))}
    has_commas = any(len(m[3]) != 3 or m[2] == "0" or "." in m[2] for m in commas.values())
    has_points = any(re.search(r"\.(?!\d{3}\b)\d|\d,\d{3},\d|\\", p.answer) for p in problems)
    if has_points or not (has_commas or delimiter != ","):
        is_decimal = False if delimiter == "," or not has_commas else None
    else:
        is_decimal = True if has_commas else None
    if is_decimal is False:
        return problems
    return [_converted(problem, commas.get(problem.place), is_decimal) for problem in problems]


def _converted(problem: Problem, comma: re.Match[str] | None, is_sure: bool | None) -> Problem:
    has_point = comma is None and re.fullmatch(r"\D?[1-9]\d{0,2}(?:\.\d{3})+\D*", problem.answer)
    if (has_point and is_sure) or (
        comma and (not is_sure or _ASKS_FOR_A_LIST.search(problem.text))
    ):
        raise InputError(
            f"{problem.place}: the answer {problem.answer!r} could be a decimal, a number with "
            "thousands marked, or a list. Write a decimal with a point, thousands with no mark, "
            "and a list with a space after the comma."
        )
    if comma is None:
        return problem
    before, whole, decimals, after = comma.groups()
    return replace(problem, answer=f"{before}{re.sub(r'[^0-9]', '', whole)}.{decimals}{after}")
