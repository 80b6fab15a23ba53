"""Assembly: options in, a loaded policy and scorer out. Importing this loads torch."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any
from weakref import WeakValueDictionary

from langchain_throw.options import Options
from langchain_throw.policies.local import LocalPolicy
from langchain_throw.policies.prompts import PromptEncoder
from langchain_throw.rewards.confidence import ConfidenceScorer, EqualScorer
from langchain_throw.rewards.head import Head
from langchain_throw.runtime.checkpoints import Checkpoint
from langchain_throw.runtime.devices import choose_device, choose_dtype
from langchain_throw.runtime.model import TreeModel
from langchain_throw.scheduling.driver import run_searches
from langchain_throw.search.events import Event
from langchain_throw.search.protocols import Question, Scorer

logger = logging.getLogger("langchain_throw")

_engines: WeakValueDictionary[tuple[str, str, str], Engine] = WeakValueDictionary()
_engines_lock = threading.Lock()


def engine_for(options: Options) -> Engine:
    """Everyone who names the same model, device and dtype shares one copy of the weights."""
    device = choose_device(options.device)
    key = options.resolve().model, str(device), choose_dtype(options.dtype, device)
    with _engines_lock:
        if (engine := _engines.get(key)) is None:
            engine = _engines[key] = Engine(*key)
        return engine


class Engine:
    """One policy model. Its weights load on first use, after the cheap checks have passed."""

    def __init__(self, model: str, device: str, dtype: str) -> None:
        self.checkpoint = Checkpoint(model)
        self.prompts = PromptEncoder(self.checkpoint)
        self.device, self.dtype = device, dtype
        self._model: TreeModel | None = None
        # Two searches at once would each hold a KV cache and fight for the same cores.
        self._lock = threading.Lock()

    @property
    def model(self) -> TreeModel:
        with self._lock:
            if self._model is None:
                logger.info("Loading %s on %s in %s", self.checkpoint.name, self.device, self.dtype)
                weights = self.checkpoint.load_model()
                self._model = TreeModel(weights, choose_device(self.device), self.dtype)
            return self._model

    def policy(self, feature_layers: Sequence[int] = ()) -> LocalPolicy:
        return LocalPolicy(self.checkpoint, self.prompts, self.model, feature_layers)

    def prepare(self, question: Question, options: Options) -> tuple[LocalPolicy, Scorer]:
        self.prompts.encode(question)  # Refuses a long question before the weights load.
        if options.strategy == "majority":
            return self.policy(), EqualScorer()
        if (prm := options.resolve().prm) == "confidence":
            return self.policy(), ConfidenceScorer()
        head = Head.load(prm)
        head.check_backbone(self.checkpoint.name, self.model.fingerprint)
        return self.policy(head.layers), head

    def solve(
        self,
        question: Question,
        options: Options,
        on_event: Callable[[Event], None] = lambda event: None,
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> dict[str, Any]:
        """The result as plain JSON; nothing if the search was cancelled."""
        policy, scorer = self.prepare(question, options)
        plan, job = options.resolve(), (question, options.build_strategy())
        with self._lock:
            for search, event in run_searches([job], policy, scorer, is_cancelled=is_cancelled):
                on_event(event)
                if search.result:
                    return asdict(search.result) | {
                        "strategy": options.strategy,
                        "model": plan.model,
                        "prm": None if options.strategy == "majority" else plan.prm,
                        "device": self.device,
                        "dtype": self.dtype,
                    }
        return {}
