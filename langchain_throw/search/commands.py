"""What a strategy can ask of the driver."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from langchain_throw.search.branches import Branch

Pause = Literal["never", "at_finish", "at_step", "each_at_its_step"]
"""When a strategy must see the scores: only at the limit; when any branch finishes; when any
completes a step; or once each has completed one step, however long."""


@dataclass(frozen=True)
class Extend:
    """Sample and score these branches side by side, up to the next pause or to `limit` tokens."""

    branches: Sequence[Branch]
    limit: float
    pause: Pause
    is_tentative: bool = False
    """The branches may be set aside at the pause, so a policy should not run far past it."""
    upcoming: Sequence[Branch] = ()
    """Those that may be started later, soonest first. Idle rows can sample them meanwhile."""


@dataclass(frozen=True)
class Fork:
    """Replace `parent` by children that continue from its last token."""

    parent: Branch
    children: Sequence[Branch]


@dataclass(frozen=True)
class Stop:
    branches: Sequence[Branch]
    withdraws: bool = False
    """They are dropped whatever any answer is, so they count neither for one nor against it."""


Command = Extend | Fork | Stop
