"""The rows of a JSON, JSON lines or CSV file, each with its place for error messages."""

import csv
import io
import json
import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langchain_throw.errors import InputError

logger = logging.getLogger("langchain_throw")

_BINARY_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"PAR1": "a Parquet file",
    b"ARROW1": "an Arrow file",
    b"\x1f\x8b": "compressed with gzip",
}
# What JSON makes of \frac, \boxed, \times, \right or \neq with one backslash.
_SWALLOWED_BACKSLASH = re.compile(
    r"[\b\f][a-z]+|\t(?:imes|ext[a-z]{0,2}|heta|an|o|frac|riangle|au|ilde)(?![a-z])"
    r"|\r(?:ight(?:arrow)?|ho|angle|floor|ceil)(?![a-z])|\n(?:eq|abla|otin)(?![a-z])"
)
_SPACE = re.compile(r"[\s,]*")


@dataclass(frozen=True)
class Row:
    place: str
    cells: Any
    delimiter: str = ""
    """Empty if the row is not from a CSV file."""


def read_rows(path: Path, is_header: Callable[[str, list[str]], bool]) -> list[Row]:
    """`is_header` gets a place and a line's cells, and may raise an error about them."""
    try:
        content = path.read_bytes()
        for start, kind in _BINARY_FORMATS.items():
            if content.startswith(start):
                raise InputError(f"{path} is {kind}. Save it as CSV or JSON lines, and name that.")
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}).") from error
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: the text is not UTF-8. Save it as UTF-8 (in Excel, 'CSV UTF-8')."
        ) from error
    text = re.sub(r"\r\n?", "\n", text)
    if text.lstrip().startswith("```"):  # Pasted from a chat. The lines keep their numbers.
        text = re.sub(r"^```\w*$", "", text, flags=re.MULTILINE)
    is_json = re.match(r"\s*(?:(?://|#).*\n)?(\{|\[\s*[]{\d\"])", text)
    return [*(_json_rows(path, text) if is_json else _csv_rows(path, text, is_header))]


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    # Numbers stay as typed: a float would round a long answer.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str)
    at, line = 0, 1
    while (start := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", at, start)
        try:
            value, at = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            remedy = "Write one object a line, or one array of objects."
            if "escape" in error.msg:
                remedy = "Write each backslash twice."
            # An object that is never closed is only noticed on the line after it.
            number = text.count("\n", 0, len(text[: error.pos].rstrip())) + 1
            raise InputError(
                f"{path}, line {number}: not valid JSON ({error.msg}). {remedy}"
            ) from error
        except RecursionError as error:
            raise InputError(f"{path}, line {line}: the JSON is nested too deeply.") from error
        is_whole_file = not text[:start].strip() and not text[at:].strip()
        if (items := _items(value, is_whole_file)) is None:
            yield _checked(Row(f"{path}, line {line}", value))
        else:
            yield from (_checked(Row(f"{path}, item {n}", row)) for n, row in enumerate(items, 1))
        line += text.count("\n", start, at)


def _items(value: Any, is_whole_file: bool) -> list[Any] | None:
    """The rows in an array, in an object that wraps one, or in an object that maps ids to them."""
    if isinstance(value, list):
        return value
    if not (is_whole_file and isinstance(value, dict) and value):
        return None
    if all(isinstance(each, dict) for each in value.values()):
        return [*value.values()]
    tables = [
        each
        for name, each in value.items()
        if isinstance(each, list) and each and isinstance(each[0], dict)
        if name.lower() not in ("choices", "options", "samples")
    ]
    return tables[0] if len(tables) == 1 else None


def _checked(row: Row) -> Row:
    if not isinstance(row.cells, dict):
        return row
    cells = {name: _mended(value, f"{row.place}: {name!r}") for name, value in row.cells.items()}
    return Row(row.place, cells)


def _mended(value: Any, place: str) -> Any:
    if isinstance(value, list):
        return [_mended(each, place) for each in value]
    if not (isinstance(value, str) and (found := _SWALLOWED_BACKSLASH.search(value))):
        return value
    slip = f"{place} has a single backslash in {json.dumps(found[0])}"
    if "\\" not in value:
        raise InputError(f"{slip}, which JSON reads as a control character. Write each one twice.")
    # Amid other LaTeX the meaning is sure, and MATH itself has such a slip.
    logger.warning("%s. It is read as LaTeX.", slip)
    return _SWALLOWED_BACKSLASH.sub(lambda match: json.dumps(match[0])[1:-1], value)


def _csv_rows(path: Path, text: str, is_header: Callable[[str, list[str]], bool]) -> Iterator[Row]:
    # The header tells both where the table starts and which separator it uses.
    lines = text.split("\n")
    for index, line in enumerate(lines):
        for delimiter in (each for each in ",;\t|" if each in line[: csv.field_size_limit()]):
            [header] = csv.reader(
                [line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True
            )
            if is_header(f"{path}, line {index + 1}", header):
                body = "\n".join(lines[index + 1 :])
                return _body_rows(path, body, index + 1, header, delimiter)
    raise InputError(
        f"{path}, line 1: there is no header with the columns 'problem' and 'answer'. Add one."
    )


def _body_rows(
    path: Path, body: str, lines_before: int, header: list[str], delimiter: str
) -> Iterator[Row]:
    # Without `strict`, a quote that is never closed would swallow the rows after it.
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True, strict=True)
    place = f"{path}, line {lines_before + 1}"
    try:
        for cells in reader:
            named = [
                (name, cell) for name, cell in zip(header, cells, strict=False) if name.strip()
            ]
            has_spilled = any(cells[len(header) :]) or any(cells[_last_named(header) :])
            if has_spilled:
                raise InputError(f"{place}: too many cells. Quote text with a {delimiter!r}.")
            if any(map(str.strip, cells)) and cells != header:
                yield Row(place, dict(named), delimiter)
            place = f"{path}, line {lines_before + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(
            f"{place}: {error}. Close the quote, and write a quote inside a cell twice."
        ) from error


def _last_named(header: list[str]) -> int:
    return max(index for index, name in enumerate(header, 1) if name.strip())
