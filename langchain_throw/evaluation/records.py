"""What one search on one problem did, and the folder in which an evaluation keeps such records."""

import json
import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from langchain_throw.answers import same_answer
from langchain_throw.answers.choices import choices_in, with_value
from langchain_throw.errors import InputError
from langchain_throw.evaluation.columns import Problem
from langchain_throw.evaluation.variants import Variant
from langchain_throw.files import FileKind
from langchain_throw.scheduling.jobs import Result
from langchain_throw.search.branches import Branch

FORMAT_VERSION = 1
RECORDS = "records.jsonl"
SETTINGS = "run.json"
_SETTINGS_FILE = FileKind("a run's settings", b'"format_version": 1,\n  "settings"')
# What a run did that was made before these settings existed.
_FORMER_SETTINGS = {"calculator": False, "thinking": False, "widening": False}

Record = dict[str, Any]


def make_record(index: int, problem: Problem, variant: Variant, result: Result) -> Record:
    is_pool = all(len(b.path) == 1 and b.status == "finished" for b in result.branches)
    # Only a search that could stop nothing gives an unbiased sample of whole solutions.
    is_pool &= variant.plan.traits.keeps_every_sample and not variant.options.early_stop
    right = [is_right(branch.answer, problem) for branch in result.branches if is_pool]
    return {
        "format_version": FORMAT_VERSION,
        "index": index,
        "variant": variant.name,
        "strategy": variant.options.strategy,
        "problem": problem.text,
        "expected": problem.answer,
        "is_right": is_right(result.answer, problem),
        "pass_at_1": sum(right) / len(right) if is_pool else None,
        **result.summary(),
        "branches": [_branch(branch) for branch in result.branches],
    }


def is_right(answer: str | None, problem: Problem) -> bool:
    choices = choices_in(problem.text)
    return same_answer(with_value(answer or "", choices), with_value(problem.answer, choices))


def _branch(branch: Branch) -> dict[str, Any]:
    return {
        "path": branch.path,
        "status": branch.status,
        "finish_reason": branch.finish_reason,
        "answer": branch.answer,
        "tokens": branch.length,
        "aggregate": branch.aggregate,
        "steps": [step.text for step in branch.steps],
        "scores": [step.score for step in branch.steps],
        "step_tokens": [step.tokens for step in branch.steps],
    }


def check_version(place: object, stored: Any) -> None:
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if version != FORMAT_VERSION:
        raise InputError(
            f"{place} has the format version {version}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade langchain-throw, or name another folder."
        )


def json_lines(path: Path, *, drops_torn_end: bool) -> Iterator[tuple[str, Any]]:
    """Each line's place and value. A torn end is a last line that is still half written."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                yield f"{path}, line {number}", json.loads(line)
            except ValueError as error:
                if drops_torn_end and not line.endswith(b"\n"):
                    return
                raise InputError(
                    f"{path}, line {number}: not valid JSON. Repair or delete that line."
                ) from error


def read_settings(folder: Path) -> dict[str, Any]:
    path = folder / SETTINGS
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Restore it, or use another folder."
        ) from error
    check_version(path, stored)
    return _FORMER_SETTINGS | stored["settings"]


class RunFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path = folder / RECORDS

    @contextmanager
    def open(self, settings: dict[str, Any]) -> Iterator[None]:
        """Start a run, or take up one with the same settings."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another `throw eval` is writing to {self.folder}.") from None
        with lock:
            if self._path.exists() and self._path.stat().st_size:
                self._check_settings(json.loads(json.dumps(settings)))
                self._mend_end()
            else:
                stored = {"format_version": FORMAT_VERSION, "settings": settings}
                _SETTINGS_FILE.write(self.folder / SETTINGS, json.dumps(stored, indent=2).encode())
                self._path.touch()
            yield

    def records(self) -> Iterator[Record]:
        for place, record in json_lines(self._path, drops_torn_end=False):
            check_version(place, record)
            yield record

    def append(self, record: Record) -> None:
        try:
            with self._path.open("a") as file:
                file.write(json.dumps(record) + "\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise InputError(
                f"{self._path} cannot be written ({error.strerror}). The records so far are kept: "
                "make room and run the same command to resume."
            ) from error

    def _check_settings(self, settings: dict[str, Any]) -> None:
        stored = read_settings(self.folder)
        changes = [
            f"{name} was {value!r} and is now {settings.get(name)!r}"
            for name, value in stored.items()
            # A server's number format is not ours to know, though version 1 recorded one.
            if value != settings.get(name) and (name, stored["backend"]) != ("dtype", "server")
        ]
        if changes:
            raise InputError(
                f"{self.folder} holds a run with other settings: {'; '.join(changes)}. Resume with "
                "the same settings, or name another folder with --out."
            )

    def _mend_end(self) -> None:
        """Drop a half-written last record. One that lacks only its line break is whole."""
        with self._path.open("r+b") as file:
            [line] = deque(file, maxlen=1)
            if line.endswith(b"\n"):
                return
            try:
                json.loads(line)
            except ValueError:
                file.truncate(file.tell() - len(line))
            else:
                file.write(b"\n")
