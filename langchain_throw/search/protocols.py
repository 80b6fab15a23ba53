"""The two things that a search needs: a policy to sample tokens, and a scorer to judge steps.

Both know a branch by its identity, and one call may mix the branches of many questions.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from langchain_throw.search.branches import Aggregate, Branch, Calculation

DEFAULT_TEMPERATURE = 0.7
POLL_SECONDS = 0.02
"""The longest that a round may block with nothing to compute, so that deadlines are noticed."""

Cost = Literal["free", "new_steps", "whole_solutions"]
"""What a call to a scorer reads, which decides how often the driver makes one: at every step, only
when the strategy needs scores, or once a stage and off the decode loop."""


@dataclass(frozen=True)
class Question:
    messages: tuple[tuple[str, str], ...]
    """The conversation, as (role, text)."""
    temperature: float
    max_tokens: int
    seed: int
    stop: tuple[str, ...] = ()
    calculator: bool = False
    thinking: bool = False
    template_arguments: str = "{}"
    """For the chat template, as a JSON object, so that a question can be hashed."""
    caller: Any = field(default=None, compare=False, repr=False)
    """The backend's own note of who asks."""

    @property
    def text(self) -> str:
        """The conversation as one problem, for a PRM. A follow-up needs the turns before it."""
        return "\n\n".join(text.strip() for role, text in self.messages if role != "system")


@dataclass(frozen=True)
class Capabilities:
    """What a policy can do. The search and the scorer adapt to it."""

    continues: bool = True
    """It can go on from a prefix, and so can fork a branch and take inserted text."""
    gives_ids: bool = True
    """Its tokens are those of the model's tokenizer, which a head can read again."""
    gives_states: bool = False
    """Its tokens carry hidden states."""
    slots: float = math.inf
    """How many branches it can sample at once."""
    temperature: float | None = None
    """Its own, if it does not take the question's."""


@dataclass(frozen=True)
class TokenFeatures:
    """What a policy knew as it sampled a token, and so can hand a scorer for free."""

    surprisal: float
    """Minus the token's log-probability, before temperature."""
    entropy: float
    states: Any = None
    """A tensor of (layers, hidden size): the states from which the token was predicted."""

    @classmethod
    def from_logprobs(cls, logprob: float, likeliest: Collection[float]) -> TokenFeatures:
        """From what a server reports. The other tokens count as one, so the entropy is low."""
        rest = max(1e-12, 1 - sum(map(math.exp, likeliest)))
        entropy = -sum(math.exp(each) * each for each in [*likeliest, math.log(rest)] if each > -99)
        return cls(-logprob, max(0.0, entropy))


@dataclass(frozen=True)
class Token:
    text: str
    end: str | None = None
    """On a branch's last token: "stop" if the model ended it, "length" if a limit did."""
    features: TokenFeatures | None = None
    id: int = -1
    count: int = 1
    """A recording hands over a run of tokens as one."""
    is_inserted: bool = False
    """We wrote the token and the policy did not sample it, so it has no features."""
    calculation: Calculation | None = None
    """On the last token of a value from the calculator."""
    is_false: bool = False
    """It is the sign of a false calculation, which could not be corrected."""
    error: BaseException | None = None

    @classmethod
    def failure(cls, error: BaseException) -> Token:
        """It ends its branch with no answer, and leaves the others running."""
        return cls("", "error", id=0, is_inserted=True, error=error)


def text_of(tokens: Iterable[Token]) -> str:
    return "".join(token.text for token in tokens)


def features_of(tokens: Iterable[Token]) -> list[TokenFeatures]:
    return [token.features for token in sampled(tokens) if token.features]


def sampled(tokens: Iterable[Token]) -> list[Token]:
    return [token for token in tokens if not token.is_inserted]


@dataclass(frozen=True)
class StepScore:
    value: float
    """In [0, 1]. Later steps never change it."""
    tokens_read: int = 0
    """Tokens that a separate model read to give this score."""
    is_unread: bool = False


UNREAD = StepScore(0.0, is_unread=True)
"""For a step past the PRM's context or the deadline: it must not pass for a sound one."""

NewSteps = Sequence[tuple[Branch, Sequence[Token]]]


def by_branch(steps: NewSteps) -> dict[Branch, list[Sequence[Token]]]:
    grouped = defaultdict(list)
    for branch, tokens in steps:
        grouped[branch].append(tokens)
    return grouped


class Policy(Protocol):
    def start(
        self,
        question: Question,
        branches: Sequence[Branch],
        feature_layers: tuple[int, ...] | None,
        deadline: float,
    ) -> None:
        """Begin empty solutions to a question. `deadline` is on the clock of `time.monotonic`."""

    def advance(self, limits: Mapping[Branch, float]) -> Iterable[tuple[Branch, Token]]:
        """Do one round of work, taking no branch past its limit in tokens.

        A branch may get several tokens (accepted drafts, a server's chunk) or none yet.
        A call that raises must change nothing, so that it can be repeated with fewer branches.
        """

    def fork(self, parent: Branch, child: Branch) -> None:
        """Let `child` continue from exactly the first `parent.length` tokens of `parent`."""

    def release(self, branch: Branch) -> None:
        """Cancel the branch's work and free what it alone holds."""


class Scorer(Protocol):
    """The defaults suit a scorer that keeps nothing between steps."""

    cost: Cost = "free"
    aggregate: Aggregate = "product"

    @property
    def feature_layers(self) -> tuple[int, ...] | None:
        """The layers whose states each token must carry; None if it need carry no features."""
        return None

    @property
    def separator(self) -> str:
        """The text that ends a step."""

    def score(self, steps: NewSteps) -> Sequence[StepScore]:
        """Those of one branch come in order, each once. A call that raises must change nothing."""

    def start(self, question: Question, branches: Sequence[Branch]) -> None:
        return None

    def fork(self, parent: Branch, child: Branch) -> None:
        return None

    def release(self, branch: Branch) -> None:
        return None
