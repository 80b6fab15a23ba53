"""Assembly: options in, a job with a loaded policy and scorer out. Importing this loads torch."""

from __future__ import annotations

import json
import logging
import math
import os
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from pydantic import SecretStr

from langchain_throw.errors import InputError
from langchain_throw.options import Options
from langchain_throw.policies import vllm
from langchain_throw.policies.local import LocalPolicy
from langchain_throw.policies.prompts import PromptEncoder
from langchain_throw.policies.server import ServerPolicy
from langchain_throw.presets import SMOL, SMOL3, PrmFunction
from langchain_throw.rewards.backbone_head import BackboneHead
from langchain_throw.rewards.confidence import ConfidenceScorer, EqualScorer
from langchain_throw.rewards.external import FunctionScorer, PoolingScorer, pooling_layout
from langchain_throw.rewards.head import Head, is_head
from langchain_throw.rewards.prm import Prm
from langchain_throw.runtime import memory
from langchain_throw.runtime.checkpoints import Checkpoint
from langchain_throw.runtime.devices import choose_device, choose_dtype
from langchain_throw.runtime.model import TreeModel
from langchain_throw.runtime.server import Server
from langchain_throw.runtime.threads import dismiss_workers
from langchain_throw.scheduling.jobs import Job, Result
from langchain_throw.scheduling.scheduler import Scheduler
from langchain_throw.search.protocols import Question, Scorer
from langchain_throw.sharing import Holder, is_loaded

logger = logging.getLogger("langchain_throw")

_T = TypeVar("_T")
# Enough rows to keep the arithmetic busy. More would only add KV memory and latency.
_CPU_BRANCHES = 48
_GPU_BRANCHES = 256


@dataclass(frozen=True)
class _Weights:
    """One copy of a model in this process. Everyone who asks for an equal one shares it."""

    name: str
    device: torch.device
    dtype: str
    variant: Hashable = None


@dataclass
class _KvBudget:
    size: float


class Engine:
    """Making one is cheap. Its models load on first use, after the cheap checks have passed."""

    def __init__(self, options: Options, holder: Holder | None = None) -> None:
        self.options, self.plan = options, options.resolve()
        self._holder = holder or Holder()
        self.device = choose_device(options.device)
        suits_vllm = self.device.type == "cuda" and not self.device.index and vllm.is_installed()
        default_backend = "vllm" if suits_vllm else "transformers"
        self.backend = "server" if options.base_url else options.backend or default_backend
        # The models whose accuracy in int8 has been measured.
        suits_int8 = self.plan.model in (SMOL.model, SMOL3.model) and self.backend == "transformers"
        self.dtype = choose_dtype(options.dtype, self.device, suits_int8=suits_int8)
        variant = json.dumps(options.vllm_args, default=repr) if self.backend == "vllm" else None
        self._weights = _Weights(self.plan.model, self.device, self.dtype, variant)
        self._policy_key = self._server_key(options.base_url), self._weights
        self._prm_weights = self._second_model()

    @property
    def checkpoint(self) -> Checkpoint:
        return self._checkpoint(self.plan.model)

    @property
    def prompts(self) -> PromptEncoder:
        if self.backend == "transformers":
            self.checkpoint.check_language_model()
            context = self.checkpoint.context
        else:
            context = self.checkpoint.config.max_position_embeddings
        return self._holder.get(
            ("prompts", self.plan.model, context), lambda: PromptEncoder(self.checkpoint, context)
        )

    @property
    def model(self) -> TreeModel:
        return self._tree_model(self._weights)

    @property
    def policy(self) -> LocalPolicy | vllm.VllmPolicy | ServerPolicy:
        return self._holder.get(("policy", self._policy_key), self._load_policy)

    @property
    def scheduler(self) -> Scheduler:
        # A PRM may serve several policies and is not thread-safe, so the process has one scheduler.
        return self._holder.get("scheduler", Scheduler)

    def job(self, question: Question, *, reports_progress: bool = False) -> Job:
        """Load what is not loaded yet, and then start the clock."""
        self.prompts.encode(question)  # Refuses a long question before the weights load.
        if self.backend != "transformers" and question.temperature > vllm.MAX_TEMPERATURE:
            raise InputError(f"vLLM takes a temperature of at most {vllm.MAX_TEMPERATURE}.")
        build_scorer = self.scorer_builder()
        self._check_gpu_memory()
        policy = self.policy  # Before the PRM: vLLM plans its memory as it starts.
        prompt = policy.prompts.encode(question)
        scorer = build_scorer(question)
        dismiss_workers()  # Those that loaded the weights: the search has a thread of its own.
        in_trees = [self._weights] * (self.backend == "transformers")
        in_trees += filter(None, [self._prm_weights])
        is_cpu = self.device.type == "cpu" and self.backend != "server"
        return Job(
            question,
            self.options.build_strategy(),
            policy,
            scorer,
            prompt_tokens=len(prompt),
            deadline=self._deadline(),
            token_budget=self.options.token_budget or math.inf,
            token_bytes=sum(
                memory.token_bytes(self._checkpoint(w.name), w.dtype) for w in in_trees
            ),
            kv_budget=self._kv_budget(in_trees),
            max_branches=_CPU_BRANCHES if is_cpu else _GPU_BRANCHES,
            reports_progress=reports_progress,
        )

    def describe(self, result: Result) -> dict[str, Any]:
        """The result and what produced it, as plain JSON."""
        is_remote = self.backend == "server"
        return result.summary() | {
            "strategy": self.options.strategy,
            "model": self.plan.model,
            "prm": None if self.options.strategy == "majority" else self.plan.prm,
            "backend": self.backend,
            "device": None if is_remote else str(self.device),
            "dtype": None if is_remote else self.dtype,
        }

    def scorer_builder(self) -> Callable[[Question], Scorer]:
        """Make the PRM's cheap checks now. Its weights load when the builder is called."""
        options, name = self.options, self.plan.prm
        if options.strategy == "majority":
            return lambda question: EqualScorer()
        if options.prm_base_url:
            if isinstance(options.prm, PrmFunction) or name == "confidence" or is_head(name):
                raise InputError(f"prm_base_url cannot serve prm={name!r}. Name the server's PRM.")
            layout = self._holder.get(
                ("layout", name), lambda: pooling_layout(self._checkpoint(name))
            )
            server = self._server(options.prm_base_url)
            return lambda question: PoolingScorer(layout, server, question, self._deadline())
        if isinstance(options.prm, PrmFunction):
            separator = options.prm_separator or FunctionScorer.separator
            return partial(FunctionScorer, options.prm.function, separator=separator)
        if name == "confidence":
            return lambda question: ConfidenceScorer()
        if is_head(name):
            head = Head.load(name)
            return lambda question: self._head_scorer(head)
        self._checkpoint(name).check_backbone()
        return self._prm_scorer

    def _second_model(self) -> _Weights | None:
        """The weights that scoring needs in this process, besides the policy's."""
        options, name = self.options, self.plan.prm
        is_elsewhere = options.prm_base_url or isinstance(options.prm, PrmFunction)
        if options.strategy == "majority" or is_elsewhere or name == "confidence":
            return None
        device = choose_device(options.prm_device) if options.prm_device else self.device
        dtype = choose_dtype(
            options.prm_dtype or (options.dtype if device == self.device else None), device
        )
        if not is_head(name):
            return _Weights(name, device, dtype, (options.prm_format, options.prm_separator))
        return None if self.backend == "transformers" else _Weights(self.plan.model, device, dtype)

    def _head_scorer(self, head: Head) -> Scorer:
        model = self._tree_model(self._prm_weights or self._weights)
        head.check_backbone(self.plan.model, model.fingerprint)
        config = self.checkpoint.config
        head.check_shape(config.num_hidden_layers, config.hidden_size)
        return BackboneHead(head, model, self.prompts) if self._prm_weights else head

    def _prm_scorer(self, question: Question) -> Scorer:
        weights = self._prm_weights
        assert weights
        arguments = (
            weights.device,
            weights.dtype,
            self.options.prm_format,
            self.options.prm_separator,
        )
        prm = self._load(weights, partial(Prm.load, self._checkpoint(weights.name), *arguments))
        prm.layout.opening(question)  # Refuses a long question before it queues.
        return prm

    def _load_policy(self) -> LocalPolicy | vllm.VllmPolicy | ServerPolicy:
        if self.options.base_url:
            logger.info("Using %s at %s", self.plan.model, self.options.base_url)
            return ServerPolicy(self.prompts, self._server(self.options.base_url))
        if self.backend == "transformers":
            return LocalPolicy(self.prompts, self.model)
        arguments = vllm.memory_arguments(self.device, self._footprints_to_load(self.device))
        arguments |= self.options.vllm_args or {}
        load = partial(vllm.VllmPolicy, self.checkpoint, self.device, self.dtype, arguments)
        return self._load(self._weights, load)

    def _tree_model(self, weights: _Weights) -> TreeModel:
        checkpoint = self._checkpoint(weights.name)
        return self._load(
            weights, lambda: TreeModel(checkpoint.load_model(), weights.device, weights.dtype)
        )

    def _load(self, weights: _Weights, load: Callable[[], _T]) -> _T:
        if not is_loaded(weights):
            memory.check_container(self._checkpoint(weights.name))
            logger.info("Loading %s on %s in %s", weights.name, weights.device, weights.dtype)
        return self._holder.get(weights, load)

    def _checkpoint(self, name: str) -> Checkpoint:
        return self._holder.get(("checkpoint", name), lambda: Checkpoint(name))

    def _check_gpu_memory(self) -> None:
        for device in {each.device for each in (self._weights, self._prm_weights) if each}:
            if footprints := self._footprints_to_load(device):
                memory.spare_gpu_bytes(memory.free_bytes(device), footprints)

    def _footprints_to_load(self, device: torch.device) -> list[memory.Footprint]:
        """Of the models that are yet to be put on this GPU, the policy first."""
        local = [None if self.backend == "server" else self._weights, self._prm_weights]
        return [
            memory.Footprint.of(
                self._checkpoint(each.name), each.dtype, has_lm_head=each.name == self.plan.model
            )
            for each in local
            if each and each.device == device and device.type == "cuda" and not is_loaded(each)
        ]

    def _kv_budget(self, in_trees: list[_Weights]) -> float:
        if self.options.kv_cache_gb:
            return self.options.kv_cache_gb * 1e9
        # Measured once, when the weights have loaded and before questions take their share.
        sizes = (memory.default_kv_budget(each.device) for each in in_trees)
        key = "KV budget", *in_trees
        return self._holder.get(key, lambda: _KvBudget(min(sizes, default=math.inf))).size

    def _deadline(self) -> float:
        return time.monotonic() + (self.options.timeout or math.inf)

    def _server_key(self, url: str | None) -> tuple[str, SecretStr, int, float] | None:
        options = self.options
        api_key = options.api_key or SecretStr(os.environ.get("VLLM_API_KEY", ""))
        return (url, api_key, options.max_retries, options.request_timeout) if url else None

    def _server(self, url: str) -> Server:
        key = self._server_key(url)
        assert key
        return self._holder.get(key, lambda: Server(*key))
