"""One search as a self-contained HTML page, with a lane of steps for each branch."""

import html
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from langchain_throw.config.plan import Plan
from langchain_throw.display.narration import branch_name, narrate, without_escapes
from langchain_throw.files import FileKind
from langchain_throw.scheduling.jobs import Result
from langchain_throw.search import events
from langchain_throw.search.branches import Branch, Calculation
from langchain_throw.search.confidence import written

PICTURE_FILE = FileKind("a picture of a search", b"<title>THROW: ")
_TEMPLATES = Environment(
    loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
)
_FATES: dict[events.PruneReason, str] = {
    "truncation": "pruned: not among those kept",
    "bound": "stopped: cannot change the answer",
    "unpromising": "stopped: unlikely to change the answer",
    "timeout": "stopped: out of time",
    "token_budget": "stopped: out of tokens",
}


@dataclass(frozen=True, repr=False)
class SearchPicture:
    """A picture of one search. A notebook shows it inline."""

    html: str
    """The whole page. It has no script and loads nothing."""
    height: int
    """In pixels, for the frame that shows it in a notebook."""

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page to a file, which must be new or an earlier picture."""
        PICTURE_FILE.write(Path(path), self.html.encode())

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        return (
            f'<iframe sandbox title="The search" srcdoc="{html.escape(self.html)}" '
            f'style="width: 100%; height: {self.height}px; border: 0"></iframe>'
        )


@dataclass(frozen=True)
class _Piece:
    """A step, or (with no score) the start of one."""

    start: int
    end: int
    text: str
    score: float | None
    calculations: tuple[Calculation, ...] = ()


def draw(
    question: str,
    plan: Plan,
    result: Result,
    history: Sequence[events.Event],
    model: str | None = None,
) -> SearchPicture:
    starts = (e for e in history if isinstance(e, events.StageStarted | events.Widened))
    started = {branch.path for event in starts for branch in event.branches}
    added = {b.path for e in history if isinstance(e, events.Widened) for b in e.branches}
    branches = [b for b in result.branches if b.path in started or b.length] or result.branches
    branches = sorted(branches, key=lambda branch: branch.path)
    lengths = {branch.path: branch.length for branch in branches}
    fates = {
        branch.path: _FATES[event.reason]
        for event in history
        if isinstance(event, events.Pruned)
        for branch in event.branches
    }
    [selected] = (event for event in history if isinstance(event, events.Selected))
    lanes: list[dict[str, Any]] = [
        {
            "name": branch_name(branch.path),
            "branch": branch,
            "was_added": branch.path in added,
            "start": lengths.get(branch.path[:-1], 0),
            "pieces": [*_pieces(branch, lengths.get(branch.path[:-1], 0))],
            "fate": fates.get(branch.path) or _ending(branch),
            "has_won": branch.path == selected.winner.path and result.answer is not None,
        }
        for branch in branches
    ]
    has_stages = bool(result.difficulty) and plan.traits.has_stages
    page = _TEMPLATES.get_template("picture.html").render(
        question=question,
        result=result,
        confidence=written(result.confidence),
        plan=plan,
        model=model or plan.model,
        has_stages=has_stages,
        is_by_scores=any(isinstance(e, events.Classified) and e.by == "scores" for e in history),
        lanes=lanes,
        longest=max(1, *lengths.values()),
        story=[*filter(None, map(narrate, history))],
    )
    return SearchPicture(without_escapes(page), height=420 + 32 * min(len(lanes), 16))


def _pieces(branch: Branch, forked_at: int) -> Iterator[_Piece]:
    """What comes before a fork is drawn once, in the parent's lane."""
    start = 0
    for step in branch.steps:
        if (end := start + step.tokens) > forked_at:
            yield _Piece(max(start, forked_at), end, step.text, step.score, step.calculations)
        start = end
    if branch.length > (start := max(start, forked_at)):
        yield _Piece(start, branch.length, branch.tail, None)


def _ending(branch: Branch) -> str:
    if branch.status == "forked":
        return "forked: kept for a closer look"
    if branch.answer is not None:
        return f"answer: {branch.answer}"
    if branch.vote is not None:
        return "says that there is no answer"
    return "cut off at max_tokens" if branch.finish_reason == "length" else "no answer"
