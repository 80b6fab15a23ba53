"""What the engine needs from each kind of scorer. A new kind is one subclass."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING

from langchain_throw.policies.backend import Backend
from langchain_throw.search.protocols import Question, Scorer

if TYPE_CHECKING:
    from langchain_throw.runtime.loading import Weights

SHIPPED_HEADS = {
    name: Path(__file__).with_name(f"{name}.safetensors") for name in ("smol-head", "smol3-head")
}


def is_head(name: str) -> bool:
    """Whether a PRM's name is that of a head, and not of a checkpoint."""
    is_file = name.endswith(".safetensors") or Path(name).expanduser().is_file()
    return name in SHIPPED_HEADS or is_file


class ScorerSource(ABC):
    """Making one is cheap. Nothing large loads before `load`."""

    weights: Weights | None = None
    """Those that scoring needs in this process, besides the policy's."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.plan, self.cache = backend, backend.plan, backend.cache
        self.name: str | None = self.plan.prm

    def check(self) -> None:  # noqa: B027
        """Refuse a scorer that cannot run, before the policy's weights load."""

    @abstractmethod
    def load(self, question: Question, deadline: float) -> Scorer: ...

    def _own_weights(self, name: str, variant: Hashable = None) -> Weights:
        from langchain_throw.runtime.devices import choose_device, choose_dtype
        from langchain_throw.runtime.loading import Weights

        options = self.plan.options
        device = choose_device(options.prm_device or options.device)
        shares_device = device == choose_device(options.device)
        dtype = choose_dtype(
            options.prm_dtype or (options.dtype if shares_device else None), device
        )
        return Weights(name, device, dtype, variant, has_lm_head=name == self.plan.model)
