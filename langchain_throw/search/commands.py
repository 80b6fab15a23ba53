"""What a strategy can ask of the driver."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from langchain_throw.search.branches import Branch


@dataclass(frozen=True)
class Extend:
    """Sample and score these branches up to the next position where a step ends, or to `limit`."""

    branches: Sequence[Branch]
    limit: float


@dataclass(frozen=True)
class Fork:
    """Replace `parent` by children that continue from its last token."""

    parent: Branch
    children: Sequence[Branch]


@dataclass(frozen=True)
class Stop:
    branches: Sequence[Branch]


Command = Extend | Fork | Stop
