"""Make a job of a question, with the policy and the scorer that a plan names."""

import math
from typing import Any

from langchain_throw.assembly.kinds import backend_for, scorer_source_for
from langchain_throw.config.plan import Plan
from langchain_throw.models.cache import ModelCache
from langchain_throw.scheduling.jobs import Job, Result
from langchain_throw.scheduling.scheduler import Scheduler
from langchain_throw.search.protocols import Policy, Question


class Engine:
    """Making one is cheap. Its models load on first use, after the cheap checks have passed."""

    def __init__(self, plan: Plan, cache: ModelCache | None = None) -> None:
        self._cache = cache or ModelCache()
        self.backend = backend_for(plan, self._cache)
        self.scoring = scorer_source_for(self.backend)
        self.plan = plan.suited_to(self.backend.capabilities, self.backend.name)
        self._weights = [each for each in (self.backend.weights, self.scoring.weights) if each]

    @property
    def policy(self) -> Policy:
        return self.backend.load(beside=[*filter(None, [self.scoring.weights])])

    @property
    def scheduler(self) -> Scheduler:
        # A PRM may serve several policies and is not thread-safe, so the process has one scheduler.
        return self._cache.get(Scheduler, None, Scheduler)

    def job(
        self,
        question: Question,
        *,
        reports_progress: bool = False,
        streams: bool = False,
        config: Any = None,
    ) -> Job:
        """Load what is not loaded yet, and start the clock. `config` is for child runs."""
        options, token_bytes, kv_budget = self.plan.options, 0.0, math.inf
        self.backend.check(question)
        self.scoring.check()
        if self._weights:
            from langchain_throw.runtime.loading import Loader

            (loader := Loader(self._cache)).check_gpus(self._weights)
        policy = self.policy  # Before the PRM: vLLM plans its memory as it starts.
        scorer = self.scoring.load(question, self.plan.deadline())
        if self._weights:
            token_bytes, kv_budget = loader.after_loading(self._weights)
        return Job(
            self.backend.called_from(question, config),
            self.plan.strategy(),
            policy,
            scorer,
            # Checked again, since vLLM knows its context only once it has loaded.
            prompt_tokens=self.backend.check(question),
            deadline=self.plan.deadline(),
            token_budget=options.token_budget or math.inf,
            token_bytes=token_bytes,
            kv_budget=options.kv_cache_gb * 1e9 if options.kv_cache_gb else kv_budget,
            max_branches=self.backend.max_branches,
            free_branches=self.backend.free_branches,
            reports_progress=reports_progress,
            reports_endings=streams,
            # Only in a prompt that we wrote can we see whether the text begins as thinking.
            reports_text=streams and self.backend.capabilities.continues,
        )

    def describe(self, job: Job, result: Result) -> dict[str, Any]:
        """The result and what produced it, as plain JSON."""
        weights = self.backend.weights
        return (
            result.summary()
            | self.backend.usage(job.question)
            | {
                "strategy": self.plan.options.strategy,
                "model": self.backend.model_name,
                "prm": self.scoring.name,
                "backend": self.backend.name,
                "device": weights and str(weights.device),
                "dtype": weights and weights.dtype,
            }
        )
