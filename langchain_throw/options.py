"""What a user can set, for `ThrowReasoner` and the command line alike."""

from __future__ import annotations

import difflib
import json
import secrets
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    InstanceOf,
    JsonValue,
    SecretStr,
    field_validator,
    model_validator,
)

from langchain_throw.errors import InputError
from langchain_throw.presets import (
    PAPER,
    Preset,
    PrmFormatName,
    PrmFunction,
    ScoreSteps,
    SelectionName,
    load_preset,
    preset_for,
)
from langchain_throw.scheduling.budget import RESERVED_SHARE
from langchain_throw.search.baselines import BeamSearch, SampleAndSelect
from langchain_throw.search.protocols import Question
from langchain_throw.search.selection import HighestScore, Selection, Vote
from langchain_throw.search.settings import PaperRow, ThrowSettings, paper_settings
from langchain_throw.search.strategies import BestFirst, Strategy, Throw, Widening

StrategyName = Literal["throw", "best_of_n", "majority", "beam_search", "random"]
DtypeName = Literal["float32", "bfloat16", "float16", "int8"]
_Text = Annotated[str, Field(min_length=1)]

SELECTIONS: dict[SelectionName, Selection] = {
    "highest": HighestScore(),
    "vote": Vote(weighted=True),
    "majority": Vote(weighted=False),
}
# Whoever sets one of these wants THROW's two stages, so the preset's widening gives way.
_TWO_STAGE_SETTINGS = (
    "paper_settings",
    *(field.name for field in fields(ThrowSettings) if field.name != "n"),
)
# transformers would take these for itself, and not hand them to the chat template.
_RENDERING_ARGUMENTS = frozenset(
    {"conversation", "messages", "chat_template", "add_generation_prompt", "tokenize"}
    | {"continue_final_message", "return_assistant_tokens_mask", "return_dict"}
)
_THINKING_TOKENS = 4096


class Options(BaseModel):
    """A field that is left at None takes its value from the preset."""

    model_config = ConfigDict(
        extra="forbid",
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,  # It may hold the API key.
    )

    preset: str | None = None
    """'smol3' (the default), 'smol', 'qwen-small', 'paper', or a file written by `throw tune`."""
    model: str | None = Field(default=None, min_length=1)
    """The policy: a Hugging Face Hub name or a folder."""
    prm: _Text | InstanceOf[PrmFunction] | ScoreSteps | None = None
    """A PRM's Hub name or folder, 'smol-head', 'confidence', or a file from `throw fit-prm`."""
    device: str | None = None
    """'cpu', 'cuda', 'cuda:1' or 'mps'. By default, the fastest at hand."""
    dtype: DtypeName | None = None
    """By default, int8 for smol3 and smol on an x86 CPU, and else the fastest that is at hand."""
    prm_device: str | None = None
    """By default, the policy's."""
    prm_dtype: DtypeName | None = None
    """By default, `dtype` if it is set and they share a device."""
    prm_format: PrmFormatName | None = None
    """By default, recognised from the checkpoint."""
    prm_separator: _Text | None = None
    """The text that ends a step, if it is not the format's usual one."""
    kv_cache_gb: float | None = Field(default=None, gt=0)
    """The KV memory that questions share. By default, three quarters of what is free."""

    backend: Literal["transformers", "vllm"] | None = None
    """By default, vLLM if it is installed and there is a CUDA GPU."""
    vllm_args: dict[str, Any] | None = None
    """Arguments for vLLM's engine, over ours."""
    base_url: str | None = None
    """A vLLM server that runs the policy."""
    prm_base_url: str | None = None
    """A vLLM pooling server that runs the PRM."""
    api_key: SecretStr | None = Field(default=None, exclude=True, repr=False)
    """For both servers. By default, VLLM_API_KEY."""
    max_retries: int = Field(default=4, ge=0)
    """How often a request is repeated after a connection error, 429 or 5xx."""
    request_timeout: float = Field(default=60, gt=0)
    """Seconds that a server may be silent before a request counts as failed."""

    system_prompt: str | None = None
    """The instruction before the question."""
    calculator: bool | None = None
    """Write the exact value after each calculation. On, except in the preset 'paper'."""
    thinking: bool = False
    """Let a thinking model think before it replies."""
    chat_template_kwargs: dict[str, JsonValue] | None = None
    """Variables for the model's chat template."""
    temperature: float = Field(default=0.7, ge=0, le=100)
    """0 always takes the likeliest token."""
    max_tokens: int | None = Field(default=None, ge=1)
    """The longest solution, over both stages."""
    seed: int | None = None
    """Makes the answer repeatable. By default, each call draws a seed and reports it."""
    stop: list[_Text] | None = None
    """A solution ends before any of these texts."""
    timeout: float | None = Field(default=None, gt=0)
    """After this many seconds, loading aside, give the best answer so far."""
    token_budget: int | None = Field(default=None, ge=1)
    """After this many sampled tokens, give the best answer so far."""

    strategy: StrategyName = "throw"
    """THROW, or one of the baselines."""
    n: int | None = Field(default=None, ge=1, le=128)
    """How many branches the search starts with; with widening, the most that it may use."""
    widening: bool | None = None
    """Start two branches, and add more only while they disagree. On in the preset 'smol3'."""
    selection: SelectionName | None = None
    """The highest score wins, a vote weighted by score, or one vote each."""
    early_stop: bool = True
    """Stop the branches that cannot change the answer."""
    optimize: Literal["latency", "tokens"] = "latency"
    """'tokens' advances a few branches at a time: less work in all, in more rounds."""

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

    @field_validator("preset", "model", "prm", mode="before")
    @classmethod
    def _accept_paths(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value

    @field_validator("prm", mode="before")
    @classmethod
    def _identify_function(cls, value: Any) -> Any:
        return PrmFunction(value) if callable(value) else value

    @field_validator("stop", mode="before")
    @classmethod
    def _accept_one_stop(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("vllm_args", "chat_template_kwargs", mode="before")
    @classmethod
    def _accept_json(cls, value: Any) -> Any:
        return json.loads(value) if isinstance(value, str) else value

    @field_validator("chat_template_kwargs")
    @classmethod
    def _refuse_our_arguments(cls, arguments: dict[str, Any] | None) -> dict[str, Any] | None:
        if taken := sorted(_RENDERING_ARGUMENTS.intersection(arguments or ())):
            raise InputError(f"{taken[0]!r} is not a variable of the template. Leave it out.")
        return arguments

    @field_validator("base_url", "prm_base_url")
    @classmethod
    def _refuse_bad_urls(cls, url: str | None) -> str | None:
        parts = urlsplit("http://unset" if url is None else url)
        is_http = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if not is_http or "@" in parts.netloc or parts.query:
            raise InputError(
                "A server's URL looks like http://localhost:8000. Pass a key as api_key, not in it."
            )
        return url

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
        # Both defaults allow the same settings, and choosing between them would import torch.
        n = self._resolve(gpu_bytes=lambda: 0).search.n
        if self.token_budget and self.token_budget < n:
            raise InputError(
                f"token_budget={self.token_budget} is under one token for each of n={n}."
            )
        if self.optimize == "tokens" and (self.strategy != "throw" or not self.early_stop):
            raise InputError("optimize='tokens' needs strategy='throw' and early_stop.")
        if self.widening and not self._may_widen():
            raise InputError(
                "widening needs strategy='throw' and early_stop, and has no use for "
                f"optimize='tokens', selection='highest' or {', '.join(_TWO_STAGE_SETTINGS)}."
            )
        if self.base_url and self.backend == "transformers":
            raise InputError("base_url runs the policy on a server. Leave backend unset.")
        if self.strategy == "majority" and self.selection not in (None, "majority"):
            raise InputError(
                f"strategy='majority' scores nothing, so selection={self.selection!r} cannot "
                "apply. Leave selection unset, or use strategy='best_of_n'."
            )
        return self

    def resolve(self) -> Preset:
        """The preset, with the fields that are set laid over it."""
        return self._resolve(self._prm_gpu_bytes)

    def settings(self) -> dict[str, Any]:
        """Every setting but the API key, as plain JSON with the preset's values filled in."""
        values = self.model_dump(include=set(Options.model_fields) - {"prm"})
        plan = asdict(self.resolve())
        if isinstance(self.prm, PrmFunction):
            plan["prm"] = f"{self.prm} {self.prm.identity}"
        return values | plan.pop("search") | plan

    def overridden(self, **overrides: Any) -> Options:
        return Options(**{name: getattr(self, name) for name in Options.model_fields} | overrides)

    def _prm_gpu_bytes(self) -> float:
        from langchain_throw.runtime.devices import choose_device
        from langchain_throw.runtime.memory import total_gpu_bytes

        return total_gpu_bytes(choose_device(self.prm_device or self.device))

    def _resolve(self, gpu_bytes: Callable[[], float]) -> Preset:
        prm = str(self.prm) if self.prm else None
        if self.preset:
            preset = load_preset(self.preset)
        else:
            # A pooling server needs no room here, and runs Qwen's format only.
            prm = prm or (PAPER.prm if self.prm_base_url else None)
            preset = preset_for(self.model, prm, gpu_bytes)
        n = self.n or preset.search.n
        row = self.paper_settings
        search = paper_settings(n, row) if row else preset.search.scaled_to(n)
        if self.strategy not in ("throw", "random"):
            by_name: SelectionName = "majority" if self.strategy == "majority" else "highest"
            preset = replace(preset, selection=by_name)
        search = replace(search, **self._overrides(ThrowSettings))
        # Agreement alone decides a widening search, which would waste a PRM that was asked for.
        widening = preset.widening and self._may_widen() and prm in (None, preset.prm)
        preset = replace(preset, search=search, prm=prm or preset.prm, widening=widening)
        if self._thinks():
            # Thinking is closed by a solution's limit, so that limit must lie within the budget.
            limit = max(preset.max_tokens, _THINKING_TOKENS)
            if self.token_budget:
                limit = min(limit, max(1, int(RESERVED_SHARE * self.token_budget)))
            preset = replace(preset, max_tokens=limit)
        return replace(preset, **self._overrides(Preset))

    def _may_widen(self) -> bool:
        is_plain = (self.strategy, self.optimize, self.early_stop) == ("throw", "latency", True)
        has_stages = any(getattr(self, name) is not None for name in _TWO_STAGE_SETTINGS)
        return is_plain and not has_stages and self.selection != "highest"

    def _thinks(self) -> bool:
        arguments = self.chat_template_kwargs or {}
        return bool(arguments.get("enable_thinking", arguments.get("thinking", self.thinking)))

    def build_strategy(self) -> Strategy:
        plan = self.resolve()
        selection = SELECTIONS[plan.selection]
        if self.optimize == "tokens":
            return BestFirst(plan.search, selection)
        if plan.widening:
            return Widening(plan.search.n, selection)
        if self.strategy in ("throw", "random"):
            return Throw(plan.search, selection, self.early_stop, self.strategy == "random")
        baseline = BeamSearch if self.strategy == "beam_search" else SampleAndSelect
        return baseline(plan.search.n, selection, self.early_stop)

    def build_question(self, messages: Sequence[tuple[str, str]]) -> Question:
        """From (role, text) pairs."""
        if not any(text.strip() for text in [t for role, t in messages if role == "user"][-1:]):
            raise InputError("The question is empty. Pass the text of a math problem.")
        try:
            "".join(text for _, text in messages).encode()
        except UnicodeEncodeError as error:
            raise InputError(f"The question is not valid text ({error}). Pass UTF-8.") from None
        return self.unchecked_question(messages)

    def unchecked_question(self, messages: Sequence[tuple[str, str]]) -> Question:
        plan = self.resolve()
        return Question(
            messages=self.with_instruction(messages),
            temperature=self.temperature,
            max_tokens=plan.max_tokens,
            seed=secrets.randbits(32) if self.seed is None else self.seed,
            stop=tuple(self.stop or ()),
            calculator=plan.calculator,
            thinking=self._thinks(),
            template_arguments=json.dumps(self.chat_template_kwargs or {}, sort_keys=True),
        )

    def with_instruction(self, messages: Sequence[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
        """The caller's system messages join ours, before it."""
        instructions = [text for role, text in messages if role == "system"]
        system = "\n\n".join(filter(None, [*instructions, self.resolve().system_prompt]))
        turns = [(role, text) for role, text in messages if role != "system"]
        return (("system", system), *turns) if system else tuple(turns)

    def _overrides(self, settings: type[Preset | ThrowSettings]) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name, None) for field in fields(settings)}
        return {name: v for name, v in values.items() if v is not None and name != "prm"}
