"""The one table of the searches that a plan can name, with what the rest must know of each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from langchain_throw.config.presets import Preset, SelectionName
from langchain_throw.search.baselines import BeamSearch, SampleAndSelect
from langchain_throw.search.confidence import Calibration
from langchain_throw.search.selection import HighestScore, Selection, Vote
from langchain_throw.search.strategies import BestFirst, Strategy, Throw
from langchain_throw.search.widening import Widening

SELECTIONS: dict[SelectionName, Callable[[Calibration], Selection]] = {
    "highest": HighestScore,
    "vote": partial(Vote, True),
    "majority": partial(Vote, False),
}


@dataclass(frozen=True)
class Traits:
    build: Callable[[Preset, Selection, bool], Strategy]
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


def _sample_and_select(preset: Preset, rule: Selection, early_stop: bool) -> Strategy:
    return SampleAndSelect(preset.search.n, rule, early_stop)


STRATEGIES = {
    "throw": Traits(lambda p, *rest: Throw(p.search, *rest), has_stages=True),
    "widening": Traits(lambda p, rule, _: Widening(p.search.n, rule, p.widths), label="+widening"),
    "best_first": Traits(lambda p, rule, _: BestFirst(p.search, rule), label="+thrift"),
    "random": Traits(
        lambda p, rule, stops: Throw(p.search, rule, stops, keeps_at_random=True), has_stages=True
    ),
    "best_of_n": Traits(_sample_and_select, "highest", keeps_every_sample=True),
    "majority": Traits(_sample_and_select, "majority", is_scored=False, keeps_every_sample=True),
    "beam_search": Traits(
        lambda p, *rest: BeamSearch(p.search.n, *rest), "highest", must_fork=True
    ),
}
