"""Show a search in a terminal as it runs."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from langchain_throw.cli.output import plain
from langchain_throw.display.narration import branch_name, narrate
from langchain_throw.search import events
from langchain_throw.search.branches import Path

_BARS = "▁▂▃▄▅▆▇█"
_MAX_BARS = 24


class StageView:
    """A line for each decision, above a table of the branches that `rich.live` redraws."""

    def __init__(self, console: Console) -> None:
        self.history: list[events.Event] = []
        self._console = console
        self._branches: dict[Path, events.BranchState] = {}
        self._winner: Path | None = None

    def update(self, event: events.Event) -> None:
        if not isinstance(event, events.Advanced | events.Wrote):
            self.history.append(event)
        branches = getattr(event, "branches", ())
        if isinstance(event, events.Expanded):
            branches = (event.parent, *event.children)
        elif isinstance(event, events.Selected):
            self._winner = event.winner.path
        # Replaced, not changed in place: the table is drawn from another thread.
        self._branches = self._branches | {branch.path: branch for branch in branches}
        if line := narrate(event):
            self._console.print(Text(line, "bold"))

    def __rich__(self) -> Table:
        table = Table("Branch", "Tokens", "Step scores", "Score", "Status", "Answer", box=None)
        for path, branch in sorted(self._branches.items()):
            table.add_row(
                branch_name(path),
                str(branch.tokens),
                _bars(branch.step_scores[-_MAX_BARS:]),
                "" if branch.score is None else f"{branch.score:.2f}",
                "selected" if path == self._winner else branch.status,
                plain((branch.answer or "")[:30]),
                style="dim" if branch.status in ("pruned", "forked") else None,
            )
        return table


def _bars(scores: tuple[float, ...]) -> Text:
    bars = Text()
    for score in scores:
        colour = "green" if score >= 0.9 else "yellow" if score >= 0.7 else "red"
        bars.append(_BARS[round(score * (len(_BARS) - 1))], colour)
    return bars
