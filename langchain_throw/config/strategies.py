"""The one table of the searches that a plan can name, with what the rest must know of each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from langchain_throw.config.presets import SelectionName
from langchain_throw.search.baselines import BeamSearch, SampleAndSelect
from langchain_throw.search.selection import HighestScore, Selection, Vote
from langchain_throw.search.settings import ThrowSettings
from langchain_throw.search.strategies import BestFirst, Strategy, Throw, Widening

SELECTIONS: dict[SelectionName, Selection] = {
    "highest": HighestScore(),
    "vote": Vote(weighted=True),
    "majority": Vote(weighted=False),
}


@dataclass(frozen=True)
class Traits:
    build: Callable[[ThrowSettings, Selection, bool], Strategy]
    """From the settings, the selection rule, and whether to stop early."""
    own_selection: SelectionName | None = None
    """A baseline's rule, in place of the preset's."""
    is_scored: bool = True
    has_stages: bool = False
    """It truncates after Stage I."""
    keeps_every_sample: bool = False
    """Without early stopping, it leaves N whole and independent solutions."""
    must_fork: bool = False
    label: str = ""
    """Its mark in a report, if `early_stop` is not what sets it apart."""


def _sample_and_select(search: ThrowSettings, rule: Selection, early_stop: bool) -> Strategy:
    return SampleAndSelect(search.n, rule, early_stop)


STRATEGIES = {
    "throw": Traits(Throw, has_stages=True),
    "widening": Traits(lambda search, rule, _: Widening(search.n, rule), label="+widening"),
    "best_first": Traits(lambda search, rule, _: BestFirst(search, rule), label="+thrift"),
    "random": Traits(lambda *given: replace(Throw(*given), keeps_at_random=True), has_stages=True),
    "best_of_n": Traits(_sample_and_select, "highest", keeps_every_sample=True),
    "majority": Traits(_sample_and_select, "majority", is_scored=False, keeps_every_sample=True),
    "beam_search": Traits(
        lambda search, *rest: BeamSearch(search.n, *rest), "highest", must_fork=True
    ),
}
