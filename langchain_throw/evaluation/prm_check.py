"""`throw check-prm`: does a PRM, as loaded here, tell a wrong step from a right one?"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from langchain_throw.assembly.engine import Engine
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.policies.local import LocalBackend
from langchain_throw.policies.preambles import Preambles
from langchain_throw.scorers.backbone_head import BackboneHead
from langchain_throw.scorers.external import PoolingScorer
from langchain_throw.scorers.prm import Prm
from langchain_throw.search.branches import Branch
from langchain_throw.search.protocols import Question, Scorer, Token

# Independent runs in bfloat16 have missed the published scores by up to 0.036.
TOLERANCE = 0.05
# A PRM that scored at random would pass one time in 28.
_ALLOWED_MISSES = 1
# (question, a first step, a second with a gap, what is right there, what is wrong)
_CASES = [
    (
        "Mia has 3 boxes of 12 pens and loses 5. How many are left?",
        "She starts with 3 * 12 = 36 pens.",
        "After the loss she has {} pens.",
        "36 - 5 = 31",
        "36 + 5 = 41",
    ),
    (
        "A train goes 60 km an hour. How far does it go in 4 hours?",
        "Distance is speed times time.",
        "It goes 60 * 4 = {} km.",
        "240",
        "310",
    ),
    (
        "Solve 2x + 6 = 20.",
        "Subtracting 6 gives 2x = 14.",
        "Dividing by 2 gives x = {}.",
        "7",
        "28",
    ),
    ("What is 25% of 80?", "25% is one quarter.", "One quarter of 80 is {}.", "20", "45"),
    (
        "Find the area of a 7 by 9 rectangle.",
        "Its sides are 7 and 9.",
        "The area is {}.",
        "7 * 9 = 63",
        "7 + 9 = 16",
    ),
    (
        "Four friends share $52 equally. What does each get?",
        "We divide the total by 4.",
        "Each gets 52 / 4 = {} dollars.",
        "13",
        "19",
    ),
    (
        "What is the mean of 4, 8 and 15?",
        "Their sum is 4 + 8 + 15 = 27.",
        "The mean is {}.",
        "27 / 3 = 9",
        "27 / 2 = 13.5",
    ),
    (
        "Ben is 9. Ann is twice as old. What is their total age?",
        "Ann is 2 * 9 = 18.",
        "Together they are 9 + 18 = {}.",
        "27",
        "52",
    ),
]


@dataclass(frozen=True)
class Pair:
    wrong_step: str
    right: float
    wrong: float


@dataclass(frozen=True)
class Published:
    """The example on Qwen's model card. Only that very checkpoint is held to its scores."""

    model: str
    applies: bool
    published: list[float]
    measured: list[float]
    matches: bool


@dataclass(frozen=True)
class PrmCheck:
    prm: str
    format: str | None
    pairs: list[Pair]
    published: Published | None
    passed: bool


def check_prm(options: Options) -> PrmCheck:
    engine = Engine(Plan.of(options.overridden(backend="transformers")))
    pairs = []
    for question, first, second, *fillings in _CASES:
        steps = [second.format(filling) for filling in fillings]
        right, wrong = (_score(engine, question, [first, step])[-1] for step in steps)
        pairs.append(Pair(steps[1], right, wrong))
    scorer = _scorer(engine, engine.plan.question([("user", "?")]))
    prm_format = scorer.layout.format.name if isinstance(scorer, Prm | PoolingScorer) else None
    published = _compare_with_card(engine) if prm_format == "qwen" else None
    passed = sum(not pair.wrong < pair.right for pair in pairs) <= _ALLOWED_MISSES
    if published and published.applies:
        passed = passed and published.matches
    return PrmCheck(engine.plan.prm, prm_format, pairs, published, passed)


def _compare_with_card(engine: Engine) -> Published:
    card = json.loads(Path(__file__).with_name("qwen_card.json").read_bytes())
    measured = _score(engine, card["question"], card["steps"])
    matches = all(abs(a - b) <= TOLERANCE for a, b in zip(measured, card["scores"], strict=True))
    applies = Path(engine.plan.prm).name.lower() == card["model"].lower()
    return Published(card["model"], applies, card["scores"], measured, matches)


def _scorer(engine: Engine, question: Question) -> Scorer:
    engine.scoring.check()
    scorer, backend = engine.scoring.load(question, math.inf), cast(LocalBackend, engine.backend)
    if scorer.feature_layers is None:
        return scorer
    return BackboneHead(scorer, backend.model, backend.prompts, Preambles())


def _score(engine: Engine, problem: str, steps: Sequence[str]) -> list[float]:
    question = engine.plan.question([("user", problem)])
    scorer, branch = _scorer(engine, question), Branch((0,))

    def tokens(text: str) -> list[Token]:
        if not isinstance(scorer, BackboneHead):
            return [Token(text)]
        vocabulary = cast(LocalBackend, engine.backend).prompts.prepare(question).vocabulary
        return [Token(vocabulary.decode([token]), id=token) for token in vocabulary.encode(text)]

    scorer.start(question, [branch])
    try:
        scores = scorer.score([(branch, tokens(step + scorer.separator)) for step in steps])
    finally:
        scorer.release(branch)
    return [score.value for score in scores]
