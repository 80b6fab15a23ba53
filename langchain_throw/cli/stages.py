"""Show a search in a terminal as it runs."""

from __future__ import annotations

import re

from rich.console import Console
from rich.table import Table
from rich.text import Text

from langchain_throw.search import events
from langchain_throw.search.branches import Path

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_BARS = "▁▂▃▄▅▆▇█"
_MAX_BARS = 24


def plain(text: str, style: str = "") -> Text:
    """Text from a user or a model, with neither markup nor terminal escapes acted on."""
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], text), style)


class StageView:
    """A line for each decision, above a table of the branches that `rich.live` redraws."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._branches: dict[Path, events.BranchState] = {}
        self._winner: Path | None = None

    def update(self, event: events.Event) -> None:
        line, branches = None, getattr(event, "branches", ())
        match event:
            case events.StageStarted(stage):
                line = f"Stage {'I' * stage}: sampling {_names(branches)}"
            case events.Classified(indicator, difficulty):
                line = f"The question is {difficulty}: {indicator:.0%} of the branches score low"
            case events.Pruned(_, "truncation"):
                line = f"Pruned {_names(branches)}"
            case events.Pruned(_, "bound"):
                line = f"Stopped {_names(branches)}, which cannot change the answer"
            case events.Expanded(parent, children):
                line = f"Forked {_names((parent,))} {len(children)} ways"
                branches = (parent, *children)
            case events.Selected(winner):
                self._winner = winner.path
        # Replaced, not changed in place: the table is drawn from another thread.
        self._branches = self._branches | {branch.path: branch for branch in branches}
        if line:
            self._console.print(Text(line, "bold"))

    def __rich__(self) -> Table:
        table = Table("Branch", "Tokens", "Step scores", "Score", "Status", "Answer", box=None)
        for path, branch in sorted(self._branches.items()):
            table.add_row(
                _name(path),
                str(branch.tokens),
                _bars(branch.step_scores[-_MAX_BARS:]),
                "" if branch.score is None else f"{branch.score:.2f}",
                "selected" if path == self._winner else branch.status,
                plain((branch.answer or "")[:30]),
                style="dim" if branch.status in ("pruned", "forked") else None,
            )
        return table


def _name(path: Path) -> str:
    return ".".join(str(index + 1) for index in path)


def _names(branches: tuple[events.BranchState, ...]) -> str:
    paths = sorted(branch.path for branch in branches)
    return f"branch{'es' * (len(paths) > 1)} {', '.join(map(_name, paths))}"


def _bars(scores: tuple[float, ...]) -> Text:
    bars = Text()
    for score in scores:
        colour = "green" if score >= 0.9 else "yellow" if score >= 0.7 else "red"
        bars.append(_BARS[round(score * (len(_BARS) - 1))], colour)
    return bars
