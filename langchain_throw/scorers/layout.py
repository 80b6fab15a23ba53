"""Turn a question and its steps into the token ids that a PRM was trained on."""

import re
from collections.abc import Sequence
from string import Template

from langchain_throw.errors import ModelLoadError, QuestionTooLongError
from langchain_throw.models.files import ModelFiles
from langchain_throw.models.text import TextEncoder
from langchain_throw.scorers.formats import PrmFormat
from langchain_throw.search.branches import Step
from langchain_throw.search.protocols import UNREAD, Question, StepScore

Mark = int | StepScore
"""Where among the new ids a step's score is read; or the score, for a step that is not read."""

_OWN_NUMBER = re.compile(r"^Step \d+:\s*")
_LAST_LINE_BREAK = re.compile(r"\n[^\S\n]*\Z")


def blank_score(is_first: bool) -> StepScore:
    """White space before the end adds nothing to judge. An empty solution is worthless."""
    return StepScore(0.0 if is_first else 1.0)


class Layout:
    def __init__(self, prm_format: PrmFormat, checkpoint: ModelFiles) -> None:
        self.format, self.checkpoint = prm_format, checkpoint
        self._text = TextEncoder(checkpoint.tokenizer, filter(None, [prm_format.tag]))
        self._closing = self._text.encode(prm_format.closing)
        if prm_format.tag:
            self.token(prm_format.tag)

    def token(self, text: str) -> int:
        if len(ids := self._text.encode(text)) != 1:
            raise ModelLoadError(
                f"The tokenizer of {self.checkpoint.name!r} has no token {text!r}, so it is not a "
                f"PRM of the format {self.format.name!r}. Name a PRM, with its own tokenizer."
            )
        return ids[0]

    def opening(self, question: Question) -> list[int]:
        bos = self.checkpoint.tokenizer.bos_token_id if self.format.has_bos else None
        text = Template(self.format.opening).substitute(question=self._text.escape(question.text))
        ids = ([] if bos is None else [bos]) + self._text.encode(text, is_start=True)
        if len(ids) >= self.checkpoint.context:
            raise QuestionTooLongError(
                f"The question is too long: {len(ids):,} tokens, where the PRM "
                f"{self.checkpoint.name!r} reads {self.checkpoint.context:,} with the solution. "
                "Shorten it, or set prm='confidence'."
            )
        return ids

    def steps(
        self, texts: Sequence[str], length: int, earlier: Sequence[Step] = ()
    ) -> tuple[list[int], list[Mark]]:
        """The ids that follow `length` tokens, which hold the opening and the `earlier` steps."""
        ids: list[int] = []
        marks: list[Mark] = []
        is_full = any(step.is_unread for step in earlier[-1:])
        for number, text in enumerate(texts, start=len(earlier) + 1):
            if not text.strip():
                marks.append(blank_score(is_first=number == 1))
                continue
            step_ids, position = self._step(text, number)
            is_full = is_full or length + len(ids) + len(step_ids) > self.checkpoint.context
            marks.append(UNREAD if is_full else len(ids) + position)
            ids += [] if is_full else step_ids
        return ids, marks

    def _step(self, text: str, number: int) -> tuple[list[int], int]:
        template = self.format.first_step if number == 1 else self.format.next_step
        if self.format.reads_every_line:
            lines = _LAST_LINE_BREAK.sub("", text).split("\n")
        else:
            line = text.removesuffix(self.format.separator).strip()
            lines = [_OWN_NUMBER.sub("", line) if "$number" in template else line]
        ids: list[int] = []
        position = None
        for line in lines:
            body = Template(template).substitute(step=self._text.escape(line), number=number)
            ids += self._text.encode(body) + self._closing
            position = len(ids) - 1 if line.strip() or position is None else position
        return ids, position or 0
