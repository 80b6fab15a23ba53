"""Which backend and scorer a plan asks for. Each is imported only then, as some need torch."""

from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import PrmFunction
from langchain_throw.models.cache import ModelCache
from langchain_throw.policies.backend import Backend
from langchain_throw.scorers.confidence import ConfidenceSource, EqualSource
from langchain_throw.scorers.source import ScorerSource, is_head


def backend_for(plan: Plan, cache: ModelCache) -> Backend:
    if plan.options.llm:
        from langchain_throw.policies.chat import ChatBackend

        return ChatBackend(plan, cache)
    if plan.options.base_url:
        from langchain_throw.policies.server import ServerBackend

        return ServerBackend(plan, cache)

    from langchain_throw.policies.local import LocalBackend
    from langchain_throw.policies.vllm import VllmBackend

    return (VllmBackend if VllmBackend.suits(plan) else LocalBackend)(plan, cache)


def scorer_source_for(backend: Backend) -> ScorerSource:
    plan = backend.plan
    if not plan.traits.is_scored:
        return EqualSource(backend)
    if plan.options.prm_base_url or isinstance(plan.options.prm, PrmFunction):
        from langchain_throw.scorers.external import FunctionSource, PoolingSource

        return (PoolingSource if plan.options.prm_base_url else FunctionSource)(backend)
    if plan.prm == "confidence":
        return ConfidenceSource(backend)

    from langchain_throw.scorers.backbone_head import HeadSource
    from langchain_throw.scorers.prm import PrmSource

    return (HeadSource if is_head(plan.prm) else PrmSource)(backend)
