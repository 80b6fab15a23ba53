"""The searches that one evaluation or replay sets side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.config.strategies import STRATEGIES


@dataclass(frozen=True)
class Variant:
    name: str
    options: Options

    @cached_property
    def plan(self) -> Plan:
        return Plan.of(self.options)

    @property
    def n(self) -> int:
        return self.plan.search.n

    @property
    def is_throw(self) -> bool:
        """It is THROW or a variation of it, which calls a question easy or hard."""
        return STRATEGIES[self.options.strategy].has_stages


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
        plain = {} if STRATEGIES[name].has_stages else {"early_stop": False, "selection": None}
        choices.append(
            options.overridden(strategy=name, optimize="latency", widening=False, **plain)
        )
    variants: dict[str, Variant] = {}
    for choice, n in product(choices, sizes or [options.n]):
        truncates = STRATEGIES[choice.strategy].has_stages
        for length in (truncates and stage1_lengths) or [options.stage1_tokens]:
            variant = choice.overridden(n=n, stage1_tokens=length)
            plan = Plan.of(variant)
            rules = plan.traits.label or "+bound" * choice.early_stop
            name = f"{choice.strategy}{rules} n={plan.search.n}"
            if truncates and len(stage1_lengths) > 1:
                name += f" L1={length}"
            variants.setdefault(name, Variant(name, variant))
    return list(variants.values())
