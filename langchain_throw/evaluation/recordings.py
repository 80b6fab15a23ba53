"""Read recorded samples: whole, independent solutions with a score for each step."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from huggingface_hub import hf_hub_download
from pydantic import BaseModel, Field, PositiveInt, TypeAdapter, ValidationError
from tokenizers import Tokenizer

from langchain_throw.config.presets import PRESETS
from langchain_throw.errors import InputError, ModelLoadError, first_line
from langchain_throw.evaluation.columns import Problem, problem_from
from langchain_throw.evaluation.records import (
    RECORDS,
    SETTINGS,
    check_version,
    json_lines,
    read_settings,
)
from langchain_throw.search.branches import Aggregate
from langchain_throw.search.confidence import Calibration

_SEPARATOR = "\n\n"


class Sample(BaseModel):
    steps: list[str] = Field(min_length=1)
    scores: list[Annotated[float, Field(ge=0, le=1)]]
    step_tokens: list[PositiveInt] = []
    """With these, the steps hold their own separators. Without, a blank line joins them."""
    finish_reason: Literal["stop", "length"] = "stop"
    aggregate: Aggregate = "product"
    answer: str | None = None
    """What was read when the sample was made. It stands where the text marks no answer."""


@dataclass(frozen=True)
class Pool:
    index: int
    problem: Problem
    samples: list[Sample]


class Recording:
    """The records of `throw eval`, or JSON lines with `problem`, `answer` and `samples`."""

    def __init__(self, path: Path, tokenizer: str) -> None:
        self.path = path / RECORDS if path.is_dir() else path
        self._tokenizer_name = tokenizer
        self.notes: list[str] = []
        sizes = defaultdict(list)
        for variant, pool in self._read():
            sizes[variant].append(len(pool.samples))
        if not sizes:
            raise InputError(
                f"{self.path} holds no whole, scored samples. Record some with `throw eval "
                "--strategy best_of_n --no-early-stop`, or with `--baseline best_of_n`."
            )
        self._variant = max(sizes, key=lambda variant: min(sizes[variant]))
        self.n, self.size = min(sizes[self._variant]), len(sizes[self._variant])

    def settings(self, flags: dict[str, Any]) -> dict[str, Any]:
        """The flags over the recorded run's models; for another's recording, over the paper's."""
        recorded: dict[str, Any] = {"preset": "paper", "n": self.n}
        if run := self._run:
            shaping = "model", "prm", "system_prompt", "max_tokens", "calculator"
            recorded |= {key: run[key] for key in shaping}
            recorded["preset"] = run["preset"] if run["preset"] in PRESETS else None
        return recorded | {name: value for name, value in flags.items() if value is not None}

    def stamped(self, calibration: Calibration) -> Calibration:
        """One that was fitted on these samples, with the conditions under which it holds."""
        names = self._run.keys() & {"temperature", "thinking", "backend"}
        return replace(calibration, **{name: self._run[name] for name in names})

    @cached_property
    def _run(self) -> dict[str, Any]:
        is_ours = self._variant and self.path.with_name(SETTINGS).exists()
        return read_settings(self.path.parent) if is_ours else {}

    def pools(self, n: int) -> Iterator[Pool]:
        if n > self.n:
            raise InputError(
                f"n={n} needs more than the {self.n} samples a problem in {self.path}."
            )
        for variant, pool in self._read():
            if variant == self._variant:
                yield Pool(
                    pool.index, pool.problem, [self._counted(each) for each in pool.samples[:n]]
                )

    def _read(self) -> Iterator[tuple[str | None, Pool]]:
        rows = json_lines(self.path, drops_torn_end=self.path.name == RECORDS)
        for position, (place, row) in enumerate(rows):
            if not isinstance(row, dict) or not {"samples", "format_version"} & row.keys():
                raise InputError(
                    f"{place}: there are no 'samples'. Replay needs recorded solutions."
                )
            if "samples" in row:
                yield (
                    None,
                    Pool(position, problem_from(place, row)[0], _samples(place, row["samples"])),
                )
                continue
            check_version(place, row)
            if row["strategy"] == "best_of_n" and row["pass_at_1"] is not None:
                problem = Problem(row["problem"], row["expected"])
                yield row["variant"], Pool(row["index"], problem, _samples(place, row["branches"]))

    def _counted(self, sample: Sample) -> Sample:
        if sample.step_tokens:
            return sample
        steps = [step + _SEPARATOR for step in sample.steps[:-1]] + sample.steps[-1:]
        encodings = self._tokenizer.encode_batch_fast(steps, add_special_tokens=False)
        counts = [max(1, len(encoding.ids)) for encoding in encodings]
        return sample.model_copy(update={"steps": steps, "step_tokens": counts})

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        name = self._tokenizer_name
        self.notes.append(f"Tokens are counted with the tokenizer of {name}.")
        try:
            folder = Path(name).expanduser()
            file = (
                folder / "tokenizer.json"
                if folder.is_dir()
                else hf_hub_download(name, "tokenizer.json")
            )
            return Tokenizer.from_file(str(file))
        except Exception as error:  # tokenizers raises bare Exceptions
            raise ModelLoadError(
                f"The tokenizer of {name!r} cannot be loaded ({first_line(error)}). Give "
                "--tokenizer a Hub name or a folder that has a tokenizer.json."
            ) from error


_SAMPLES = TypeAdapter(Annotated[list[Sample], Field(min_length=1)])


def _samples(place: str, rows: Any) -> list[Sample]:
    try:
        samples = _SAMPLES.validate_python(rows)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        where = ".".join(map(str, ["samples", *error["loc"]]))
        raise InputError(f"{place}: {where}: {error['msg']}.") from None
    for sample in samples:
        if {len(sample.scores), len(sample.step_tokens or sample.steps)} != {len(sample.steps)}:
            raise InputError(f"{place}: a sample needs one score, and any count, for each step.")
    return samples
