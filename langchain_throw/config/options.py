"""What a user can set, for `ThrowReasoner` and the command line alike."""

import difflib
import json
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

from langchain_throw.config.plan import TWO_STAGE_SETTINGS, Plan, may_widen
from langchain_throw.config.presets import (
    ChatModel,
    PrmFormatName,
    PrmFunction,
    ScoreSteps,
    SelectionName,
)
from langchain_throw.config.strategies import STRATEGIES
from langchain_throw.errors import InputError
from langchain_throw.search.protocols import DEFAULT_TEMPERATURE
from langchain_throw.search.settings import PaperRow

StrategyName = Literal["throw", "best_of_n", "majority", "beam_search", "random"]
DtypeName = Literal["float32", "bfloat16", "float16", "int8"]
_Text = Annotated[str, Field(min_length=1)]

# transformers would take these for itself, and not hand them to the chat template.
_RENDERING_ARGUMENTS = frozenset(
    {"conversation", "messages", "chat_template", "add_generation_prompt", "tokenize"}
    | {"continue_final_message", "return_assistant_tokens_mask", "return_dict"}
)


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
    llm: Any = Field(default=None, exclude=True)
    """A LangChain chat model as the policy, or its name, such as 'ollama:qwen3:1.7b'."""
    prm: _Text | InstanceOf[PrmFunction] | ScoreSteps | None = None
    """A PRM's Hub name or folder, a shipped head, 'confidence', or a file from `throw fit-prm`."""
    drafts: str | None = None
    """A table from `throw fit-prm` that speeds up sampling. '' turns the preset's off."""
    device: str | None = None
    """'cpu', 'cuda', 'cuda:1' or 'mps'. By default, the fastest at hand."""
    dtype: DtypeName | None = None
    """By default, int8 for smol3 and smol on a CPU, and else the fastest that is at hand."""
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
    """A completions server that runs the policy: vLLM, llama.cpp, SGLang or another."""
    prm_base_url: str | None = None
    """A vLLM pooling server that runs the PRM."""
    api_key: SecretStr | None = Field(default=None, exclude=True, repr=False)
    """For both servers. By default, VLLM_API_KEY."""
    max_retries: int = Field(default=4, ge=0)
    """How often a request is repeated after a connection error, 429 or 5xx."""
    request_timeout: float = Field(default=60, gt=0)
    """Seconds that a server may be silent before a request counts as failed."""

    max_corrections: int = Field(default=6, ge=0)
    """With llm, a branch's further calls: to correct a value, or to get its answer."""

    system_prompt: str | None = None
    """The instruction before the question."""
    calculator: bool | None = None
    """Write the exact value after each calculation. On, except in the preset 'paper'."""
    thinking: bool = False
    """Let a thinking model think before it replies."""
    chat_template_kwargs: dict[str, JsonValue] | None = None
    """Variables for the model's chat template."""
    temperature: float = Field(default=DEFAULT_TEMPERATURE, ge=0, le=100)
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
    """Start a few branches, and add more only while in doubt. On in the preset 'smol3'."""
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

    @field_validator("preset", "model", "prm", "drafts", mode="before")
    @classmethod
    def _accept_paths(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value

    @field_validator("prm", mode="before")
    @classmethod
    def _identify_function(cls, value: Any) -> Any:
        return PrmFunction(value) if callable(value) else value

    @field_validator("llm", mode="before")
    @classmethod
    def _wrap_chat_model(cls, value: Any) -> Any:
        return ChatModel.of(value)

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
        # The GPU's size does not change N, and measuring it would import torch.
        n = Plan.of(self, gpu_bytes=lambda: 0).search.n
        if self.token_budget and self.token_budget < n:
            raise InputError(
                f"token_budget={self.token_budget} is under one token for each of n={n}."
            )
        if self.optimize == "tokens" and (self.strategy != "throw" or not self.early_stop):
            raise InputError("optimize='tokens' needs strategy='throw' and early_stop.")
        if self.widening and not may_widen(self):
            raise InputError(
                "widening needs strategy='throw' and early_stop, and has no use for "
                f"optimize='tokens' or {', '.join(TWO_STAGE_SETTINGS)}."
            )
        if self.llm and (self.model or self.base_url or self.backend):
            raise InputError("llm is the policy. Leave model, base_url and backend unset.")
        if self.base_url and self.backend == "transformers":
            raise InputError("base_url runs the policy on a server. Leave backend unset.")
        traits = STRATEGIES[self.strategy]
        if not traits.is_scored and self.selection not in (None, traits.own_selection):
            raise InputError(
                f"strategy={self.strategy!r} scores nothing, so selection={self.selection!r} "
                "cannot apply. Leave selection unset, or use strategy='best_of_n'."
            )
        return self

    def overridden(self, **overrides: Any) -> Options:
        return Options(**{name: getattr(self, name) for name in Options.model_fields} | overrides)

    def as_json(self) -> dict[str, Any]:
        """The settings that are plain values, which leaves out the PRM and the API key."""
        return self.model_dump(include=set(Options.model_fields) - {"prm"})
