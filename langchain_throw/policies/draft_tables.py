"""What a model tends to write after a few tokens, counted in its solutions to other problems."""

import gzip
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt, TypeAdapter

from langchain_throw.errors import ModelLoadError, first_line
from langchain_throw.files import FileKind

FORMAT = "langchain-throw-drafts"
FORMAT_VERSION = 1
DRAFTS_FILE = FileKind("a table of drafts", FORMAT.encode())
SHIPPED_TABLES = {"smol3-drafts": Path(__file__).with_name("smol3-drafts.json.gz")}

Followers = list[tuple[int, float]]
"""Tokens, each with its chance of coming next."""

_LONGEST_RUN = 4
# How many observations the next shorter run's chances count for.
_BACK_OFF = 3.0
_MIN_COUNT, _MIN_CHANCE = 2, 0.1

_Chance = Annotated[float, Field(ge=0, le=1)]
_ROWS = TypeAdapter(list[tuple[tuple[int, ...], list[tuple[NonNegativeInt, _Chance]]]])


@dataclass(frozen=True)
class DraftTable:
    runs: dict[tuple[int, ...], Followers]

    def followers(self, before: tuple[int, ...]) -> Followers:
        matches = (self.runs.get(before[-length:]) for length in range(_LONGEST_RUN, 0, -1))
        return next((match for match in matches if match is not None), [])

    @classmethod
    def count(cls, problems: Iterable[Iterable[Sequence[int]]]) -> DraftTable:
        """From each problem's solutions. What siblings repeat counts once, since it is no habit."""
        counts: dict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
        for solutions in problems:
            grams = {
                (tuple(ids[end - length : end]), ids[end])
                for ids in solutions
                for length in range(1, _LONGEST_RUN + 1)
                for end in range(length, len(ids))
            }
            for run, token in sorted(grams):
                counts[run][token] += 1
        table = cls({})
        for run in sorted(counts, key=len):
            if (total := counts[run].total()) >= _MIN_COUNT:
                weights = Counter({t: _BACK_OFF * chance for t, chance in table.followers(run[1:])})
                weights.update(counts[run])
                chances = ((t, round(w / (total + _BACK_OFF), 2)) for t, w in weights.most_common())
                table.runs[run] = [each for each in chances if each[1] >= _MIN_CHANCE]
        return table

    def save(self, path: Path) -> None:
        stored = {"format": FORMAT, "format_version": FORMAT_VERSION, "runs": [*self.runs.items()]}
        # The name in gzip's header is what marks the file's kind.
        with gzip.GzipFile(FORMAT, "wb", fileobj=(buffer := BytesIO()), mtime=0) as file:
            file.write(json.dumps(stored, separators=(",", ":")).encode())
        DRAFTS_FILE.write(path, buffer.getvalue())

    @classmethod
    def load(cls, name: str, vocabulary_size: int) -> DraftTable:
        """A table for another model changes no token either. It only guesses badly."""
        try:
            path = SHIPPED_TABLES.get(name) or Path(name).expanduser()
            stored = json.loads(gzip.decompress(path.read_bytes()))
            if (stored["format"], stored["format_version"]) != (FORMAT, FORMAT_VERSION):
                raise ValueError("it has another format; upgrade langchain-throw")
            runs = dict(_ROWS.validate_python(stored["runs"]))
            if any(token >= vocabulary_size for each in runs.values() for token, _ in each):
                raise ValueError("it has tokens that this model lacks")
        except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError) as error:
            raise ModelLoadError(
                f"drafts={name!r} cannot be used ({first_line(error)}). Name a table that "
                "`throw fit-prm` made for this model, or leave drafts unset."
            ) from error
        return cls(runs)
