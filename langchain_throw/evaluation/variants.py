"""The searches that one evaluation or replay sets side by side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from langchain_throw.options import Options

TRUNCATING = ("throw", "random")


@dataclass(frozen=True)
class Variant:
    name: str
    options: Options

    @property
    def n(self) -> int:
        return self.options.resolve().search.n


def make_variants(
    options: Options,
    strategies: Sequence[str] = (),
    baselines: Sequence[str] = (),
    sizes: Sequence[int | None] = (),
    stage1_lengths: Sequence[int | None] = (),
) -> list[Variant]:
    """Every combination; the first is the headline.

    Strategies follow `options`. Baselines run as in the paper, to their end and under their own
    rule, except that `random` differs from THROW in what it keeps and nothing else.
    """
    choices = [options.overridden(strategy=name) for name in strategies or [options.strategy]]
    for name in baselines:
        plain = {} if name in TRUNCATING else {"early_stop": False, "selection": None}
        choices.append(
            options.overridden(strategy=name, optimize="latency", widening=False, **plain)
        )
    variants: dict[str, Variant] = {}
    for choice, n in product(choices, sizes or [options.n]):
        truncates = choice.strategy in TRUNCATING
        for length in (truncates and stage1_lengths) or [options.stage1_tokens]:
            variant = choice.overridden(n=n, stage1_tokens=length)
            plan = variant.resolve()
            rules = "+thrift" if choice.optimize == "tokens" else "+bound" * choice.early_stop
            name = f"{choice.strategy}{'+widening' if plan.widening else rules} n={plan.search.n}"
            if truncates and len(stage1_lengths) > 1:
                name += f" L1={length}"
            variants.setdefault(name, Variant(name, variant))
    return list(variants.values())
