"""Put a search's events into words, for a terminal."""

import re

from langchain_throw.search import events
from langchain_throw.search.branches import Path

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_WHY_STOPPED = {
    "bound": ", which cannot change the answer",
    "unpromising": ", unlikely to change the answer",
    "timeout": ": the time is up",
    "token_budget": ": the token budget is spent",
}


def without_escapes(text: str) -> str:
    """A user's or a model's text, with what a terminal would act on spelt out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def branch_name(path: Path) -> str:
    return ".".join(str(index + 1) for index in path)


def narrate(event: events.Event) -> str | None:
    match event:
        case events.StageStarted(stage, branches):
            return f"Stage {stage}: sampling {_names(branches)}"
        case events.Classified(indicator, difficulty, "agreement"):
            return (
                f"The question is {difficulty}: the first branches {'dis' * (indicator > 0)}agree"
            )
        case events.Classified(indicator, difficulty):
            return f"The question is {difficulty}: {indicator:.0%} of the branches score low"
        case events.Widened(branches, width):
            return f"Widened to {width}: added {_names(branches)}"
        case events.Pruned(branches, "truncation"):
            return f"Pruned {_names(branches)}"
        case events.Pruned(branches, reason):
            return f"Stopped {_names(branches)}{_WHY_STOPPED[reason]}"
        case events.Expanded(parent, children):
            return f"Forked {_names((parent,))} {len(children)} ways"
        case events.Selected(winner, answer=str(answer)):
            return f"Selected {_names((winner,))}: {without_escapes(answer)}"
        case events.Selected():
            return "There is no answer"
    return None


def _names(branches: tuple[events.BranchState, ...]) -> str:
    paths = sorted(branch.path for branch in branches)
    return f"branch{'es' * (len(paths) > 1)} {', '.join(map(branch_name, paths))}"
