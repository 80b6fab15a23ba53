"""Models and search settings that go together."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from langchain_throw.search.settings import ThrowSettings

SelectionName = Literal["highest", "vote", "majority"]


@dataclass(frozen=True)
class Preset:
    model: str
    prm: str
    system_prompt: str
    max_tokens: int
    selection: SelectionName
    search: ThrowSettings


SMOL = Preset(
    model="HuggingFaceTB/SmolLM2-1.7B-Instruct",
    prm="smol-head",
    # Asked for \boxed{}, this model writes far longer solutions. It marks its answer anyway.
    system_prompt="Solve the math problem.",
    max_tokens=1024,
    # The head tells hard questions from easy ones well, but is too weak to pick a winner alone.
    selection="vote",
    search=ThrowSettings(
        n=8,
        stage1_tokens=96,
        score_threshold=0.8,
        hard_threshold=0.5,
        k_easy=4,
        k_hard=6,
        branch_factor=1,
    ),
)

PRESETS = {"smol": SMOL}


def preset_for(model: str | None) -> Preset:
    """The preset that holds `model`, or else cautious settings that assume a weak PRM."""
    if model in (None, SMOL.model):
        return SMOL
    return replace(
        SMOL,
        prm="confidence",
        system_prompt=r"Please reason step by step, and put your final answer within \boxed{}.",
        max_tokens=2048,
        search=replace(SMOL.search, stage1_tokens=ThrowSettings.stage1_tokens),
    )
