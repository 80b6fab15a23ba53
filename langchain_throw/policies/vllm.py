"""The policy on vLLM, in this process."""

import json
import os
import random
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout
from importlib.util import find_spec
from itertools import count
from sys import __stderr__
from typing import Any

import numpy as np
import torch

from langchain_throw.config.plan import Plan
from langchain_throw.errors import InputError, ModelLoadError, ThrowError, first_line, missing_extra
from langchain_throw.models.cache import ModelCache
from langchain_throw.policies.backend import CPU_BRANCHES, TokenizingBackend, check_vllm_temperature
from langchain_throw.policies.prompts import PromptEncoder, remote_prompts
from langchain_throw.policies.requests import Request, RequestPolicy
from langchain_throw.runtime import memory
from langchain_throw.runtime.checkpoints import Checkpoint
from langchain_throw.runtime.devices import choose_device, choose_dtype
from langchain_throw.runtime.loading import Loader, Weights
from langchain_throw.search.protocols import Question, TokenFeatures

# Defaults that the user's environment overrides. A child process would need a `__main__` guard
# in a script, and vLLM logs to standard output, where `--json` must stand alone.
_ENVIRONMENT = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "VLLM_HOST_IP": "127.0.0.1",
}
# vLLM's CPU build asks for nearly all of the RAM unless it is told otherwise.
_CPU_MEMORY = 0.1, 2 * 2**30


def is_installed() -> bool:
    return find_spec("vllm") is not None


def memory_arguments(device: torch.device, models: Sequence[memory.Footprint]) -> dict[str, Any]:
    """`models` are the policy and any PRM that will share its GPU."""
    share, kv_bytes = _CPU_MEMORY
    if device.type == "cuda":
        free, total = memory.free_bytes(device), memory.total_gpu_bytes(device)
        share, kv_bytes = memory.plan_vllm(free, total, models[0], models[1:])
    # The size fixes the cache, but vLLM still checks the share against the free memory.
    return {"gpu_memory_utilization": share, "kv_cache_memory_bytes": kv_bytes}


class VllmPolicy(RequestPolicy):
    def __init__(
        self, checkpoint: Checkpoint, device: torch.device, dtype: str, arguments: dict[str, Any]
    ) -> None:
        if not is_installed():
            raise ModelLoadError(missing_extra("backend='vllm'", "vllm"))
        if dtype == "int8" or device.index:
            raise InputError(
                "backend='vllm' has no dtype='int8', and runs on the first visible GPU. Choose "
                "another with CUDA_VISIBLE_DEVICES, or set backend='transformers'."
            )
        # vLLM keeps CUDA streams and OpenMP teams for each thread, so it gets one of its own.
        self._thread = ThreadPoolExecutor(1, "throw-vllm")
        self._engine = self._thread.submit(_start, checkpoint, device, dtype, arguments).result()
        weakref.finalize(self, self._engine.engine_core.shutdown)
        self._running: dict[str, Request] = {}
        self._names = map(str, count())
        self.prompts = PromptEncoder(checkpoint, self._engine.model_config.max_model_len)
        super().__init__(self.prompts.prepare)

    def _send(self, request: Request) -> None:
        from vllm import SamplingParams
        from vllm.inputs import tokens_input
        from vllm.sampling_params import RequestOutputKind

        sampling = SamplingParams(
            **request.sampling, detokenize=False, output_kind=RequestOutputKind.DELTA
        )
        name = next(self._names)
        self._call(self._engine.add_request, name, tokens_input(request.prompt), sampling)
        self._running[name] = request

    def _abort(self, request: Request) -> None:
        names = [name for name, running in self._running.items() if running is request]
        for name in names:
            del self._running[name]
        self._call(self._engine.abort_request, names)

    def _poll(self) -> None:
        for output in self._call(self._engine.step):
            request, completion = self._running[output.request_id], output.outputs[0]
            for index, token in enumerate(completion.token_ids):
                request.add(token, _features(token, completion.logprobs, index))
            if not output.finished:
                continue
            del self._running[output.request_id]
            if completion.finish_reason == "stop":
                request.add_end()
            elif not request.is_complete:
                request.error = ThrowError(f"vLLM ended a branch: {completion.finish_reason!r}.")

    def _call(self, method: Any, *arguments: Any) -> Any:
        return self._thread.submit(method, *arguments).result()


class VllmBackend(TokenizingBackend):
    name = "vllm"
    weights: Weights

    @staticmethod
    def suits(plan: Plan) -> bool:
        if plan.options.backend:
            return plan.options.backend == "vllm"
        device = choose_device(plan.options.device)
        return device.type == "cuda" and not device.index and is_installed()

    def __init__(self, plan: Plan, cache: ModelCache) -> None:
        super().__init__(plan, cache)
        options, device = plan.options, choose_device(plan.options.device)
        dtype, variant = (
            choose_dtype(options.dtype, device),
            json.dumps(options.vllm_args, default=repr),
        )
        self.weights = Weights(plan.model, device, dtype, variant, has_tree_cache=False)
        self._loader = Loader(cache)
        self._policy: VllmPolicy | None = None
        if device.type == "cpu":
            self.max_branches = CPU_BRANCHES

    @property
    def prompts(self) -> PromptEncoder:
        """Once vLLM has loaded, with the context that its cache can hold."""
        return self._policy.prompts if self._policy else remote_prompts(self.plan.model, self.cache)

    def check(self, question: Question) -> int:
        check_vllm_temperature(question)
        return super().check(question)

    def load(self, beside: Sequence[Weights] = ()) -> VllmPolicy:
        weights, checkpoint = self.weights, self._loader.checkpoint(self.plan.model)

        def start() -> VllmPolicy:
            footprints = self._loader.footprints_to_load([weights, *beside], weights.device)
            arguments = memory_arguments(weights.device, footprints)
            arguments |= self.plan.options.vllm_args or {}
            return VllmPolicy(checkpoint, weights.device, weights.dtype, arguments)

        self._policy = self._loader.load(VllmPolicy, weights, start)
        return self._policy


def _start(
    checkpoint: Checkpoint, device: torch.device, dtype: str, arguments: dict[str, Any]
) -> Any:
    model = checkpoint.name
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    try:
        from vllm import EngineArgs, LLMEngine

        settings = {
            "model": os.path.expanduser(model),
            "revision": checkpoint.revision,
            "dtype": dtype,
            "max_model_len": -1,  # The longest that the cache can hold.
            "enable_prefix_caching": True,
            "generation_config": "vllm",
            "skip_tokenizer_init": True,
            "disable_log_stats": True,
            "use_tqdm_on_load": False,
            "enforce_eager": device.type == "cpu",  # Compiling there takes minutes and a compiler.
        }
        # vLLM redirects the file behind sys.stdout as it starts, and a notebook's has none.
        with redirect_stdout(__stderr__), _random_state_kept():
            engine_args = EngineArgs(**settings | arguments, trust_remote_code=False)
            return LLMEngine.from_engine_args(engine_args)
    except Exception as error:
        raise ModelLoadError(
            f"vLLM cannot start with {model!r} ({first_line(error)}). Adjust it with vllm_args, "
            "or set backend='transformers'."
        ) from error


@contextmanager
def _random_state_kept() -> Iterator[None]:
    """vLLM seeds the global generators, which are the application's."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


def _features(token: int, logprobs: Any, index: int) -> TokenFeatures | None:
    if logprobs is None:
        return None
    top = logprobs[index]
    return TokenFeatures.from_logprobs(top[token].logprob, [each.logprob for each in top.values()])
