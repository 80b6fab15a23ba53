"""What a user can set, for `ThrowReasoner` and the command line alike."""

from __future__ import annotations

import difflib
import secrets
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from langchain_throw.errors import InputError
from langchain_throw.presets import PRESETS, Preset, SelectionName, preset_for
from langchain_throw.search.protocols import Question
from langchain_throw.search.selection import HighestScore, Selection, Vote
from langchain_throw.search.settings import PaperRow, ThrowSettings, paper_settings
from langchain_throw.search.strategies import SampleAndSelect, Strategy, Throw

StrategyName = Literal["throw", "best_of_n", "majority"]
DtypeName = Literal["float32", "bfloat16", "float16", "int8"]

_SELECTIONS: dict[SelectionName, Selection] = {
    "highest": HighestScore(),
    "vote": Vote(weighted=True),
    "majority": Vote(weighted=False),
}


class Options(BaseModel):
    """A field that is left at None takes its value from the preset."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    preset: Literal["smol"] | None = None
    """Models and settings that go together. Used when no model is named."""
    model: str | None = Field(default=None, min_length=1)
    """The policy: a Hugging Face Hub name or a folder."""
    prm: str | None = Field(default=None, min_length=1)
    """'smol-head', 'confidence', or the file of a head made by `throw fit-prm`."""
    device: str | None = None
    """'cpu', 'cuda', 'cuda:1' or 'mps'. By default, the fastest at hand."""
    dtype: DtypeName | None = None
    """By default, bfloat16 where the device has instructions for it, else float32."""

    system_prompt: str | None = None
    """The instruction before the question."""
    temperature: float = Field(default=0.7, ge=0, le=100)
    """0 always takes the likeliest token."""
    max_tokens: int | None = Field(default=None, ge=1)
    """The longest solution, over both stages."""
    seed: int | None = None
    """Makes the answer repeatable. By default, each call draws a seed and reports it."""

    strategy: StrategyName = "throw"
    """THROW, or a baseline that runs all n solutions to their end."""
    n: int | None = Field(default=None, ge=1, le=128)
    """How many branches the search starts with."""
    selection: SelectionName | None = None
    """The highest score wins, a vote weighted by score, or one vote each."""
    early_stop: bool = True
    """Stop the branches that cannot change the answer."""

    paper_settings: PaperRow | None = None
    """Take THROW's settings from this row of the paper's table A-1, not from the preset."""
    stage1_tokens: int | None = Field(default=None, ge=1)
    """L1: the length of the partial solutions."""
    score_threshold: float | None = Field(default=None, ge=0, le=1)
    """v_th: a partial solution that scores below this is low."""
    hard_threshold: float | None = Field(default=None, ge=0, le=1)
    """t_th: a question is hard if at least this share of the branches is low."""
    k_easy: int | None = Field(default=None, ge=1)
    """How many branches an easy question keeps."""
    k_hard: int | None = Field(default=None, ge=1)
    """How many branches a hard question keeps."""
    branch_factor: int | None = Field(default=None, ge=1, le=16)
    """b: how many ways each branch kept for a hard question is forked."""

    @field_validator("model", "prm", mode="before")
    @classmethod
    def _accept_paths(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, values: Any) -> Any:
        for name in values if isinstance(values, dict) else ():
            if name not in cls.model_fields:
                close = difflib.get_close_matches(name, cls.model_fields, n=1)
                known = ", ".join(Options.model_fields)
                remedy = f"Did you mean {close[0]!r}?" if close else f"The settings are: {known}."
                raise InputError(f"There is no setting {name!r}. {remedy}")
        return values

    @model_validator(mode="after")
    def _refuse_impossible_settings(self) -> Self:
        self.resolve()
        if self.strategy == "majority" and self.selection not in (None, "majority"):
            raise InputError(
                f"strategy='majority' scores nothing, so selection={self.selection!r} cannot "
                "apply. Leave selection unset, or use strategy='best_of_n'."
            )
        return self

    def resolve(self) -> Preset:
        """The preset, with the fields that are set laid over it."""
        preset = PRESETS[self.preset] if self.preset else preset_for(self.model)
        n = self.n or preset.search.n
        row = self.paper_settings
        search = paper_settings(n, row) if row else preset.search.scaled_to(n)
        if self.strategy != "throw":
            by_name: SelectionName = "majority" if self.strategy == "majority" else "highest"
            preset = replace(preset, selection=by_name)
        search = replace(search, **self._overrides(ThrowSettings))
        return replace(preset, search=search, **self._overrides(Preset))

    def build_strategy(self) -> Strategy:
        plan = self.resolve()
        if self.strategy == "throw":
            return Throw(plan.search, _SELECTIONS[plan.selection], self.early_stop)
        return SampleAndSelect(plan.search.n, _SELECTIONS[plan.selection], self.early_stop)

    def build_question(self, messages: Sequence[tuple[str, str]]) -> Question:
        """From (role, text) pairs. The caller's system messages come before our instruction."""
        plan = self.resolve()
        turns = [(role, text) for role, text in messages if role != "system"]
        if not any(text.strip() for text in [t for role, t in turns if role == "user"][-1:]):
            raise InputError("The question is empty. Pass the text of a math problem.")
        try:
            "".join(text for _, text in messages).encode()
        except UnicodeEncodeError as error:
            raise InputError(f"The question is not valid text ({error}). Pass UTF-8.") from None
        instructions = [text for role, text in messages if role == "system"] + [plan.system_prompt]
        system = "\n\n".join(filter(None, instructions))
        return Question(
            messages=(("system", system), *turns) if system else tuple(turns),
            temperature=self.temperature,
            max_tokens=plan.max_tokens,
            seed=secrets.randbits(32) if self.seed is None else self.seed,
        )

    def _overrides(self, settings: type[Preset | ThrowSettings]) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name, None) for field in fields(settings)}
        return {name: value for name, value in values.items() if value is not None}
