"""Write a file whole or not at all, and never over an input or a file of another kind."""

import os
import shutil
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from langchain_throw.errors import InputError

_HEADER_BYTES = 4096


@dataclass(frozen=True)
class FileKind:
    name: str
    mark: bytes
    """What every file of the kind holds near its start, and others do not."""

    def check_output(self, path: Path, inputs: Iterable[Path | str | None] = ()) -> None:
        """Call it before the work too, so that no work is lost to a bad path."""
        if path.is_file():
            if any(each and os.path.exists(each) and path.samefile(each) for each in inputs):
                raise InputError(f"{path} is an input of this command. Name another output.")
            with path.open("rb") as file:
                start = file.read(_HEADER_BYTES)
            if start and self.mark not in start:
                raise InputError(
                    f"{path} exists, and is not {self.name}. Name another output, or move it away."
                )
        elif not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=path.parent).close()

    def write(self, path: Path, content: bytes) -> None:
        self.check_output(path)
        write_whole(path, content)


def write_whole(path: Path, content: bytes) -> None:
    if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        path.write_bytes(content)
        return
    target = path.resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror}). What was there is unchanged."
        ) from error
    finally:
        partial.unlink(missing_ok=True)
