"""What the engine needs from each way of running a policy. A new way is one subclass."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from langchain_throw.config.plan import Plan
from langchain_throw.errors import InputError
from langchain_throw.models.cache import ModelCache
from langchain_throw.search.protocols import Capabilities, Policy, Question

if TYPE_CHECKING:
    from langchain_throw.policies.prompts import PromptEncoder
    from langchain_throw.runtime.loading import Weights

CPU_BRANCHES = 48
_MAX_VLLM_TEMPERATURE = 2


class Backend(ABC):
    """Making one is cheap. Nothing large loads before `load`."""

    name: ClassVar[str]
    capabilities = Capabilities()
    weights: Weights | None = None
    """The policy's, if they are held in this process."""
    max_branches = 256
    """Enough rows to keep the arithmetic busy. More would only add KV memory and latency."""
    free_branches = 0
    """A round of this many is about as fast as a round of one."""

    def __init__(self, plan: Plan, cache: ModelCache) -> None:
        self.plan, self.cache, self.model_name = plan, cache, plan.model

    @property
    def prompts(self) -> PromptEncoder:
        """Those that give the model's own token ids have this."""
        raise NotImplementedError

    @property
    @abstractmethod
    def context(self) -> int:
        """The most tokens in a prompt and its solution."""

    @abstractmethod
    def token_ids(self, text: str) -> list[int]: ...

    @abstractmethod
    def count_prompt(self, question: Question) -> int:
        """The prompt's length, however long it is."""

    @abstractmethod
    def check(self, question: Question) -> int:
        """Refuse a question that cannot run, and return the length of any other's prompt."""

    @abstractmethod
    def load(self, beside: Sequence[Weights] = ()) -> Policy:
        """`beside` are the weights that will share this process."""

    def called_from(self, question: Question, config: Any) -> Question:
        """The question, with what a policy needs to make LangChain calls as children of a run."""
        return question

    def usage(self, question: Question) -> dict[str, int]:
        """Counts in the result that this backend knows better than the search does."""
        return {}


class TokenizingBackend(Backend):
    """One for which we render the chat template, and tokenize."""

    @property
    def context(self) -> int:
        return self.prompts.context

    def token_ids(self, text: str) -> list[int]:
        return self.prompts.token_ids(text)

    def count_prompt(self, question: Question) -> int:
        return len(self.prompts.encode_unchecked(question))

    def check(self, question: Question) -> int:
        return len(self.prompts.encode(question))


def check_vllm_temperature(question: Question) -> None:
    if question.temperature > _MAX_VLLM_TEMPERATURE:
        raise InputError(f"vLLM takes a temperature of at most {_MAX_VLLM_TEMPERATURE}.")
