"""A branch's token ids and their text, whichever engine samples them."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from langchain_throw.answers.thinking import THINKING_START
from langchain_throw.calculator import Calculator
from langchain_throw.policies.prompts import Prompt
from langchain_throw.policies.randomness import random_key
from langchain_throw.policies.steering import Insertion, Steering
from langchain_throw.search.branches import Branch, Calculation
from langchain_throw.search.protocols import Question, Token, TokenFeatures

# Room for a short answer, without which asking for one would only cut the solution off.
_ANSWER_TOKENS = 4


@dataclass
class Continuation:
    """Besides the sampled tokens, it holds those that steering inserts."""

    question: Question
    source: Prompt
    feature_layers: tuple[int, ...] | None
    calculator: Calculator | None
    question_key: int
    ids: list[int] = field(default_factory=list, init=False)
    has_ended: bool = field(default=False, init=False)
    _draws: list[int] = field(default_factory=list, init=False)
    """The sampled tokens, with those that an insertion took the place of."""
    _waiting: deque[tuple[int, Calculation | None]] = field(default_factory=deque, init=False)
    _held: str = field(default="", init=False)
    """Text that is kept back because it may turn out to begin a stop sequence."""

    def __post_init__(self) -> None:
        source = self.source
        self.prompt, self.vocabulary = source.ids, source.vocabulary
        self.max_tokens = min(self.question.max_tokens, source.context - source.length)
        self._decode = self.vocabulary.decoder()
        self._held = f"{THINKING_START}\n" * source.opens_thinking
        self._steering = Steering(self.calculator, self._held)

    @classmethod
    def begin(
        cls, question: Question, prompt: Prompt, feature_layers: tuple[int, ...] | None
    ) -> Continuation:
        calculator = Calculator.for_question(question.text) if question.calculator else None
        key = random_key(question.seed, prompt.identity)
        return cls(question, prompt, feature_layers, calculator, key)

    @property
    def is_inserting(self) -> bool:
        """The next tokens are known, so none may be sampled."""
        return bool(self._waiting) and not self.has_ended

    def fork(self, length: int) -> Continuation:
        fork, draws = replace(self), iter(self._draws)
        while len(fork.ids) < length:
            if not list(fork.insert(length)):
                list(fork.append(next(draws), None, length))
        return fork

    def key(self, branch: Branch, ahead: int = 0) -> int:
        """The randomness of the next token, or of one that many positions after it."""
        return random_key(self.question_key, branch.path, len(self.ids) + ahead)

    def append(self, token: int, features: TokenFeatures | None, limit: float) -> Iterator[Token]:
        """Take a sampled token, and insert what follows from it, up to `limit` tokens in all."""
        self._draws.append(token)
        is_end = token in self.vocabulary.end_tokens
        piece = None if is_end else self.vocabulary.decode([token])
        if not self._queue(self._steering.instead_of(piece), _ANSWER_TOKENS * is_end):
            yield self._write(Token("", None, features, token))
            self._queue(self._steering.after(1 - len(self.ids) / self.max_tokens))
        yield from self.insert(limit)

    def insert(self, limit: float) -> Iterator[Token]:
        while self.is_inserting and len(self.ids) < limit:
            token, calculation = self._waiting.popleft()
            yield self._write(Token("", id=token, is_inserted=True, calculation=calculation))

    def _queue(self, insertion: Insertion | None, room_after: int = 0) -> bool:
        """Return whether there is an insertion that fits. Half of a value would be a false one."""
        if insertion is None:
            return False
        *start, last = self.vocabulary.encode(insertion.text)
        if len(self.ids) + len(start) + 1 + room_after > self.max_tokens:
            return False
        self._waiting += [*((token, None) for token in start), (last, insertion.calculation)]
        return True

    def _write(self, token: Token) -> Token:
        self.ids.append(token.id)
        text, end = self._text_and_end(token.id)
        self.has_ended = end is not None
        return replace(token, text=text, end=end)

    def _text_and_end(self, token: int) -> tuple[str, str | None]:
        if token in self.vocabulary.end_tokens:
            return self._held, "stop"
        piece = self._decode(token)
        self._steering.text += piece
        text, stops = self._held + piece, self.question.stop
        if found := [text.index(stop) for stop in stops if stop in text]:
            return text[: min(found)], "stop"
        if self._steering.has_answered:
            return text, "stop"
        if len(self.ids) == self.max_tokens:
            return text, "length"
        openings = (at for at in range(len(text)) for stop in stops if stop.startswith(text[at:]))
        cut = next(openings, len(text))
        self._held = text[cut:]
        return text[:cut], None
