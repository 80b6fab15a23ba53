"""Models and search settings that go together."""

import json
import uuid
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from langchain_throw.errors import InputError, first_line
from langchain_throw.files import FileKind
from langchain_throw.search.confidence import CAUTIOUS, Calibration
from langchain_throw.search.settings import ThrowSettings, WideningSettings, paper_settings

SelectionName = Literal["highest", "vote", "majority"]
PrmFormatName = Literal["qwen", "skywork", "rlhflow", "shepherd", "trl"]
ScoreSteps = Callable[[str, list[str]], Sequence[float]]
"""A user's own PRM: from a question and a solution's steps, a score in [0, 1] for each step."""

BOXED_PROMPT = r"Please reason step by step, and put your final answer within \boxed{}."
# The examples steer the model to lines that the calculator can read, and to declining.
_WORKED_EXAMPLE_PROMPT = (
    "Reason step by step in plain sentences, one step a line, with no headings or lists. In each "
    "step, recall the fact that you need, then write the calculation. Use the standard formula "
    "where there is one. Round only at the end. Finish with the whole answer in one "
    r"\boxed{}. If a value is not given, the values contradict each other, or there is no "
    r"problem, assume nothing and finish with \boxed{N/A}."
    "\n\nExample: Ann has 12 more stamps than Bo, who has a third as many as Cy. Ann has 30. "
    "How many are left after Bo and Cy each sell 5?"
    r"""
We need the stamps that all three have left.
Ann has 12 more than Bo, so Bo has fewer: 30 - 12 = 18.
Bo has a third as many as Cy, so Cy has three times as many as Bo: 18 * 3 = 54.
Together Ann, Bo and Cy have 30 + 18 + 54 = 102.
Two of them sell 5 each, which leaves 102 - 2 * 5 = 92.
\boxed{92}

Example: A bill of $74.75 includes a 15% fee. How much is the fee?
The fee is included, so the bill is 115% of the amount before the fee.
The amount before the fee is 74.75 / 1.15 = 65.
The fee is the rest of the bill: 74.75 - 65 = 9.75.
\boxed{9.75}

Example: How long does it take to read 300 pages?
The reading speed is not given.
\boxed{N/A}

Example: Good morning!
There is no problem to solve.
\boxed{N/A}

Example: Is 51 a prime?
51 / 3 = 17, so 3 is a factor.
\boxed{No}"""
)
FORMAT = "langchain-throw-preset"
FORMAT_VERSION = 2
PRESET_FILE = FileKind("a preset", FORMAT.encode())
# The paper's pair takes 17 GB in 16 bits. A card sold as 24 GB holds it, and one of 20 GB barely.
_PAPER_GPU_BYTES = 22e9


@dataclass(frozen=True)
class PrmFunction:
    function: ScoreSteps
    # Two closures can share a name, so only this keeps their cached replies apart.
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __str__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


@dataclass(frozen=True, repr=False)
class ChatModel:
    """A LangChain chat model, or its name. It is wrapped so that no repr or dump shows its key."""

    model: Any
    identity: str
    """Models do not list all that sets them apart, so each object gets its own."""

    @classmethod
    def of(cls, model: Any) -> ChatModel | None:
        if model is None or isinstance(model, ChatModel):
            return model
        if not (isinstance(model, str) or hasattr(model, "stream")):
            raise InputError("llm must be a LangChain chat model, or a name like 'ollama:qwen3'.")
        return cls(model, model if isinstance(model, str) else uuid.uuid4().hex)

    def __deepcopy__(self, memo: object) -> ChatModel:
        return self  # Its HTTP client cannot be copied.

    def __repr__(self) -> str:
        model = getattr(self.model, "bound", self.model)
        names = (model, getattr(model, "model_name", None), getattr(model, "model", None))
        return next((name for name in names if isinstance(name, str)), type(model).__name__)


@dataclass(frozen=True)
class Preset:
    model: str
    prm: str
    system_prompt: str
    max_tokens: int
    selection: SelectionName
    search: ThrowSettings
    calculator: bool = True
    widening: bool = False
    widths: WideningSettings = field(default_factory=WideningSettings)
    calibration: Calibration = CAUTIOUS
    drafts: str | None = None

    def save(self, path: Path, tuning: dict[str, Any]) -> None:
        header = {"format": FORMAT, "format_version": FORMAT_VERSION}
        stored = header | {"preset": asdict(self), "tuning": tuning}
        PRESET_FILE.write(path, json.dumps(stored, indent=2).encode())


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
SMOL3 = replace(
    SMOL,
    model="HuggingFaceTB/SmolLM3-3B",
    prm="confidence",
    system_prompt=_WORKED_EXAMPLE_PROMPT,
    # Scores from `confidence` favour short solutions, so they only break ties.
    selection="majority",
    widening=True,
    # Two that agree end the search unless they score badly, and two against one if they score well.
    # Any lower, and the first solution to finish would often end it alone.
    widths=WideningSettings(confidence=0.85),
    calibration=Calibration(-0.103, 1.63, 1.697, 3.262, backend="transformers"),
    drafts="smol3-drafts",
)
SMOL3_WITH_HEAD = replace(
    SMOL3,
    prm="smol3-head",
    calibration=Calibration(-1.634, 1.436, 1.495, 4.222, backend="transformers"),
)
# It may think whatever we ask. Scores count, so that a false calculation weighs against its answer.
CHAT_MODEL = replace(
    SMOL3, max_tokens=4096, selection="vote", widths=WideningSettings(), calibration=CAUTIOUS
)
PAPER = Preset(
    model="Qwen/Qwen2.5-1.5B-Instruct",
    prm="Qwen/Qwen2.5-Math-PRM-7B",
    system_prompt=BOXED_PROMPT,
    max_tokens=2048,
    selection="highest",
    search=paper_settings(8),
    calculator=False,
    calibration=Calibration(bias=-2.115, agreeing=1.463, others=0.713, score=5.523),
)
# Not tuned, so the PRM is trusted with little: it drops the worst few branches and breaks ties.
# Were its scores noise, this would still be a majority vote of four to six.
QWEN_SMALL = replace(
    PAPER,
    prm="Skywork/Skywork-o1-Open-PRM-Qwen-2.5-1.5B",
    selection="majority",
    calculator=True,
    calibration=CAUTIOUS,
    # This PRM gives an ordinary step about 0.6.
    search=replace(
        PAPER.search, score_threshold=0.5, hard_threshold=0.5, k_easy=4, k_hard=6, branch_factor=1
    ),
)
_UNKNOWN_MODEL = replace(
    SMOL,
    prm="confidence",
    system_prompt=BOXED_PROMPT,
    max_tokens=2048,
    search=replace(SMOL.search, stage1_tokens=ThrowSettings.stage1_tokens),
)

PRESETS = {"smol3": SMOL3, "smol": SMOL, "qwen-small": QWEN_SMALL, "paper": PAPER}


def load_preset(name: str) -> Preset:
    """By name, or from a file written by `throw tune`."""
    if name in PRESETS:
        return PRESETS[name]
    try:
        stored = json.loads(Path(name).expanduser().read_bytes())
        if stored["format"] != FORMAT:
            raise ValueError("it is some other JSON file")
        if (version := stored["format_version"]) not in (1, FORMAT_VERSION):
            raise ValueError(f"it has format version {version}; upgrade langchain-throw")
        # Version 1 was tuned on solutions that had no calculator.
        fields = {"calculator": version > 1} | stored["preset"]
        return TypeAdapter(Preset).validate_python(fields)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"preset={name!r} is none of {', '.join(map(repr, PRESETS))}, nor a file written by "
            f"`throw tune` ({first_line(error)})."
        ) from error


def preset_for(model: str | None, prm: str | None, gpu_bytes: Callable[[], float]) -> Preset:
    """The preset that suits what is named, or else cautious settings that assume a weak PRM."""
    if prm == PAPER.prm:
        return PAPER
    if model == SMOL.model or (model is None and prm == SMOL.prm):
        return SMOL
    if model == PAPER.model or (model is None and prm == QWEN_SMALL.prm):
        return PAPER if prm is None and gpu_bytes() >= _PAPER_GPU_BYTES else QWEN_SMALL
    return SMOL3 if model in (None, SMOL3.model) else _UNKNOWN_MODEL
