"""A plan: a user's options laid over their preset, once, with every choice made."""

import json
import math
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import TYPE_CHECKING, Any

from langchain_throw.config.presets import (
    CHAT_MODEL,
    PAPER,
    SMOL3,
    SMOL3_WITH_HEAD,
    Preset,
    PrmFunction,
    load_preset,
    preset_for,
)
from langchain_throw.config.strategies import SELECTIONS, STRATEGIES, Traits
from langchain_throw.errors import InputError
from langchain_throw.search.confidence import CAUTIOUS
from langchain_throw.search.protocols import Capabilities, Question
from langchain_throw.search.settings import (
    RESERVED_SHARE,
    ThrowSettings,
    WideningSettings,
    paper_settings,
)
from langchain_throw.search.strategies import Strategy

if TYPE_CHECKING:
    from langchain_throw.config.options import Options

Turns = Sequence[tuple[str, str]]
"""A conversation, as (role, text)."""

# Whoever sets one of these wants THROW's two stages, so the preset's widening gives way.
TWO_STAGE_SETTINGS = ("paper_settings", *(f.name for f in fields(ThrowSettings) if f.name != "n"))
_THINKING_TOKENS = 4096
# A calibration holds only for solutions that are sampled and scored as its own were.
_CALIBRATED = ("model", "prm", "system_prompt", "calculator")


@dataclass(frozen=True, kw_only=True)
class Plan(Preset):
    options: Options
    """For the settings that no preset has."""
    thinking: bool

    @classmethod
    def of(cls, options: Options, gpu_bytes: Callable[[], float] | None = None) -> Plan:
        """`gpu_bytes` gives the size of the PRM's GPU, on which one model's preset depends."""
        prm = str(options.prm) if options.prm else None
        if options.preset:
            preset = load_preset(options.preset)
        else:
            # A pooling server needs no room here, and runs Qwen's format only.
            prm = prm or (PAPER.prm if options.prm_base_url else None)
            preset = (
                CHAT_MODEL
                if options.llm
                else preset_for(options.model, prm, gpu_bytes or (lambda: _gpu_bytes(options)))
            )
        if preset is SMOL3 and prm == SMOL3_WITH_HEAD.prm:
            preset = SMOL3_WITH_HEAD
        n, row = options.n or preset.search.n, options.paper_settings
        search = paper_settings(n, row) if row else preset.search.scaled_to(n)
        template = options.chat_template_kwargs or {}
        thinking = bool(template.get("enable_thinking", template.get("thinking", options.thinking)))
        defaults: dict[str, Any] = vars(preset) | {
            "search": replace(search, **_given(options, ThrowSettings)),
            "model": repr(options.llm) if options.llm else preset.model,
            "prm": prm or preset.prm,
            "drafts": preset.drafts if options.model in (None, preset.model) else None,
            "selection": STRATEGIES[options.strategy].own_selection or preset.selection,
            "max_tokens": _thinking_tokens(options, preset) if thinking else preset.max_tokens,
            # Uncalibrated scores hardly steer a widening search, which would waste a named PRM.
            "widening": preset.widening and _suits_widening(options) and prm in (None, preset.prm),
        }
        plan = cls(**defaults | _given(options, Preset), options=options, thinking=thinking)
        is_same = all(getattr(plan, name) == getattr(preset, name) for name in _CALIBRATED)
        is_same &= thinking == preset.calibration.thinking
        is_plain = not (template or options.prm_separator or options.prm_format)
        return plan if is_same and is_plain and plan.traits.is_scored else plan.uncalibrated()

    def uncalibrated(self) -> Plan:
        return replace(self, calibration=CAUTIOUS, widths=WideningSettings())

    @property
    def preset(self) -> Preset:
        return Preset(**{field.name: getattr(self, field.name) for field in fields(Preset)})

    @property
    def traits(self) -> Traits:
        if self.options.optimize == "tokens":
            return STRATEGIES["best_first"]
        return STRATEGIES["widening" if self.widening else self.options.strategy]

    def suited_to(self, policy: Capabilities, backend: str) -> Plan:
        """The plan, changed where this policy could not carry it out well."""
        plan, options = self, self.options
        if self.calibration.backend not in (None, backend):
            plan = self.uncalibrated()
        if policy.temperature is not None:
            plan = replace(plan, calibration=plan.calibration.at(policy.temperature))
        if not policy.continues:
            if self.traits.must_fork:
                raise InputError(
                    f"strategy={options.strategy!r} forks solutions, and this policy cannot "
                    "continue one. Use another strategy."
                )
            plan = replace(plan, search=self.search.unforked())
        # Branches that wait for a slot one after another save no time by being pruned.
        is_open = options.widening is None and options.prm is None and _suits_widening(options)
        return replace(plan, widening=True) if is_open and policy.slots < self.search.n else plan

    def strategy(self) -> Strategy:
        selection = SELECTIONS[self.selection](self.calibration.at(self.options.temperature))
        return self.traits.build(self, selection, self.options.early_stop)

    def deadline(self) -> float:
        """For a search that starts now, on the clock of `time.monotonic`."""
        return time.monotonic() + (self.options.timeout or math.inf)

    def settings(self) -> dict[str, Any]:
        """Every setting but the API key, as plain JSON with the preset's values filled in."""
        options, resolved = self.options, asdict(self.preset)
        if isinstance(options.prm, PrmFunction):
            resolved["prm"] = f"{options.prm} {options.prm.identity}"
        resolved["llm"] = options.llm and options.llm.identity
        return options.as_json() | resolved.pop("search") | resolved

    def question(self, turns: Turns) -> Question:
        if not any(text.strip() for text in [t for role, t in turns if role == "user"][-1:]):
            raise InputError("The question is empty. Pass the text of a math problem.")
        try:
            "".join(text for _, text in turns).encode()
        except UnicodeEncodeError as error:
            raise InputError(f"The question is not valid text ({error}). Pass UTF-8.") from None
        return self.unchecked_question(turns)

    def unchecked_question(self, turns: Turns) -> Question:
        options = self.options
        return Question(
            messages=self.with_instruction(turns),
            temperature=options.temperature,
            max_tokens=self.max_tokens,
            seed=secrets.randbits(32) if options.seed is None else options.seed,
            stop=tuple(options.stop or ()),
            calculator=self.calculator,
            thinking=self.thinking,
            template_arguments=json.dumps(options.chat_template_kwargs or {}, sort_keys=True),
        )

    def with_instruction(self, turns: Turns) -> tuple[tuple[str, str], ...]:
        """The caller's system messages join ours, before it."""
        instructions = [text for role, text in turns if role == "system"]
        system = "\n\n".join(filter(None, [*instructions, self.system_prompt]))
        spoken = [(role, text) for role, text in turns if role != "system"]
        return (("system", system), *spoken) if system else tuple(spoken)


def may_widen(options: Options) -> bool:
    search = options.strategy, options.optimize, options.early_stop
    has_stages = any(getattr(options, name) is not None for name in TWO_STAGE_SETTINGS)
    return search == ("throw", "latency", True) and not has_stages


def _suits_widening(options: Options) -> bool:
    """Whoever asks for the highest score wants many solutions to choose from."""
    return may_widen(options) and options.selection != "highest"


def _given(options: Options, settings: type[Preset | ThrowSettings]) -> dict[str, Any]:
    values = {field.name: getattr(options, field.name, None) for field in fields(settings)}
    return {name: value for name, value in values.items() if value is not None and name != "prm"}


def _thinking_tokens(options: Options, preset: Preset) -> int:
    """Thinking is closed by a solution's limit, so that limit must lie within any budget."""
    limit, budget = max(preset.max_tokens, _THINKING_TOKENS), options.token_budget
    return min(limit, max(1, int(RESERVED_SHARE * budget))) if budget else limit


def _gpu_bytes(options: Options) -> float:
    from langchain_throw.runtime.devices import choose_device
    from langchain_throw.runtime.memory import total_gpu_bytes

    return total_gpu_bytes(choose_device(options.prm_device or options.device))
