"""Many callers on one model: shared rounds, budgets, cancellation and failures."""

import asyncio
import gc
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from langchain_throw.errors import InputError, OutOfMemoryError, ThrowError
from langchain_throw.policies.local import LocalPolicy
from langchain_throw.runtime.cache import KVTree
from langchain_throw.runtime.checkpoints import Checkpoint
from langchain_throw.runtime.memory import token_bytes
from langchain_throw.scheduling.jobs import Job
from langchain_throw.scheduling.scheduler import Scheduler
from langchain_throw.scheduling.search import Search
from langchain_throw.search.baselines import SampleAndSelect
from langchain_throw.search.selection import HighestScore
from tests.scripted import QUESTION, ScriptedScorer, play, solution

QUESTIONS = [f"{index} and 1?" for index in range(32)]


@pytest.fixture
def rounds(monkeypatch):
    """The trees of each round. `before` is called as a round begins."""
    log, advance = SimpleNamespace(trees=[], before=lambda: None), LocalPolicy.advance

    def logged(policy, limits):
        trees = {policy._open[branch].sequence.tree for branch in limits}
        log.trees.append(len(trees))
        log.peak_slots = max(
            getattr(log, "peak_slots", 0),
            sum(tree.size for tree in {each.sequence.tree for each in policy._open.values()}),
        )
        log.before()
        policy.cheap_rows = 0  # No drafts, so that a round is one token.
        return advance(policy, limits)

    monkeypatch.setattr(LocalPolicy, "advance", logged)
    return log


@pytest.fixture
def gather(monkeypatch):
    """Call with a count: no round ends until that many questions have been submitted."""

    def hold(count):
        barrier, submit, advance = threading.Semaphore(0), Scheduler._submit, LocalPolicy.advance
        pending = [count]

        def counted(scheduler, call):
            submit(scheduler, call)
            barrier.release()

        def held(policy, limits):
            while pending[0]:
                assert barrier.acquire(timeout=60)
                pending[0] -= 1
            return advance(policy, limits)

        monkeypatch.setattr(Scheduler, "_submit", counted)
        monkeypatch.setattr(LocalPolicy, "advance", held)

    return hold


def wait_until_idle():
    for thread in threading.enumerate():
        if thread.name == "throw":
            thread.join(60)


def live(kind):
    wait_until_idle()
    gc.collect()
    return sum(type(each) is kind for each in gc.get_objects())


def read_the_instruction(reasoner):
    """Its cache stays for later questions."""
    reasoner.invoke("Two?", max_tokens=1)


def texts(replies):
    return [reply.text for reply in replies]


def threads(reasoner, questions):
    with ThreadPoolExecutor(len(questions)) as pool:
        return list(pool.map(reasoner.invoke, questions))


@pytest.mark.parametrize(
    "call",
    [threads, lambda r, q: r.batch(q), lambda r, q: asyncio.run(r.abatch(q))],
    ids=["threads", "batch", "abatch"],
)
def test_32_callers_share_rounds_and_get_the_answers_they_would_alone(
    reasoner, rounds, gather, call
):
    reasoner.max_tokens = 16
    alone = texts(map(reasoner.invoke, QUESTIONS))
    assert len(set(alone)) == 32
    gather(32)
    assert texts(call(reasoner, QUESTIONS)) == alone
    assert max(rounds.trees) >= 16


def test_questions_queue_when_the_kv_budget_is_full(reasoner, rounds, gather, tiny):
    alone, slots = texts(map(reasoner.invoke, QUESTIONS[:12])), 600
    gather(12)
    budget = slots * token_bytes(Checkpoint(tiny), "float32") / 1e9
    assert texts(reasoner.batch(QUESTIONS[:12], kv_cache_gb=budget)) == alone
    assert 1 < max(rounds.trees) < 12
    assert rounds.peak_slots <= slots / 0.85  # The budget allows for dead slots.


def test_searches_that_outgrow_the_budget_together_all_finish(reasoner, rounds, gather, tiny):
    alone = [reasoner.invoke(question, max_tokens=120) for question in QUESTIONS[:6]]
    gather(6)
    budget = 1500 * token_bytes(Checkpoint(tiny), "float32") / 1e9
    replies = reasoner.batch(QUESTIONS[:6], kv_cache_gb=budget, max_tokens=120)
    assert texts(replies) == texts(alone)
    assert max(rounds.trees) > 3
    assert rounds.peak_slots <= 1500 / 0.85


def test_a_question_that_outgrows_the_budget_alone_is_an_error(reasoner):
    with pytest.raises(OutOfMemoryError, match="Raise kv_cache_gb"):
        reasoner.invoke("One and one?", kv_cache_gb=1e-6)


async def test_cancelling_ainvoke_stops_the_search_within_a_round(reasoner, rounds):
    started, cancelled = threading.Event(), threading.Event()
    await asyncio.to_thread(read_the_instruction, reasoner)
    trees = live(KVTree)
    rounds.trees.clear()
    rounds.before = lambda: (started.set(), cancelled.wait(60))
    call = asyncio.create_task(reasoner.ainvoke("One and one?"))
    await asyncio.to_thread(started.wait, 60)
    call.cancel()
    await asyncio.wait([call])
    cancelled.set()
    assert live(KVTree) == trees
    assert len(rounds.trees) == 1


@pytest.mark.parametrize("count", [1, 3], ids=["invoke", "batch"])
def test_ctrl_c_stops_the_work(reasoner, rounds, gather, count, request):
    # A shell's background job starts with the signal ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))

    def press_ctrl_c():
        if len(rounds.trees) == 2:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.5)

    gather(count)
    rounds.before = press_ctrl_c
    with pytest.raises(KeyboardInterrupt):
        reasoner.invoke("?") if count == 1 else reasoner.batch(QUESTIONS[:count])
    wait_until_idle()
    assert len(rounds.trees) == 2
    assert reasoner.invoke("One and one?").usage_metadata["output_tokens"] == 3 * 8


async def test_500_questions_with_random_cancellations_leave_nothing_behind(reasoner):
    draw, outcomes = random.Random(0), []
    await asyncio.to_thread(read_the_instruction, reasoner)
    before = live(KVTree), live(Search)
    for _ in range(20):
        calls = [asyncio.create_task(reasoner.ainvoke(q, max_tokens=4)) for q in QUESTIONS[:25]]
        await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        for call in draw.sample(calls, 12):
            call.cancel()
        await asyncio.wait(calls)
        outcomes += [call.cancelled() or not call.result() for call in calls]
    assert 0 < sum(outcomes) < 500
    del calls, call
    assert (live(KVTree), live(Search)) == before


def test_running_out_of_memory_fails_only_the_question_that_does_not_fit(
    reasoner, gather, monkeypatch
):
    alone, store = texts(map(reasoner.invoke, QUESTIONS[:2])), KVTree.store

    def store_little(tree, layer, keys_values):
        if layer == 1 and tree.size > 300:
            torch.empty(2**55)
        return store(tree, layer, keys_values)

    monkeypatch.setattr(KVTree, "store", store_little)
    gather(3)
    first, large, empty, last = reasoner.batch(
        [QUESTIONS[0], "x" * 400, "", QUESTIONS[1]], return_exceptions=True
    )
    assert texts([first, last]) == alone
    assert isinstance(large, OutOfMemoryError)
    assert isinstance(empty, InputError)


def test_a_scorer_that_exits_leaves_the_scheduler_working(reasoner):
    with pytest.raises(ThrowError, match="SystemExit"):
        reasoner.invoke("?", prm=lambda question, steps: sys.exit())
    assert reasoner.invoke("?").text


def test_a_timeout_gives_the_text_so_far(reasoner, rounds):
    whole = reasoner.invoke("One and one?", n=1, max_tokens=30).text
    rounds.before = lambda: time.sleep(1.1) if len(rounds.trees) == 30 + 20 else None
    reply = reasoner.invoke("One and one?", n=1, max_tokens=30, timeout=1)
    metadata = reply.response_metadata["throw"]
    assert (metadata["stop_reason"], metadata["finish_reason"]) == ("timeout", "length")
    assert metadata["policy_tokens"] <= 20
    assert reply.text
    assert whole.startswith(reply.text)


@pytest.mark.parametrize("cost", ["free", "new_steps", "whole_solutions"])
def test_a_timeout_keeps_the_answers_that_have_finished(monkeypatch, cost):
    ticks = iter(range(10**6))
    monkeypatch.setattr(
        "langchain_throw.scheduling.search.time", SimpleNamespace(monotonic=ticks.__next__)
    )
    scripts = [solution([0.5], 1), solution([1] * 500, 2)]
    result, _ = play(SampleAndSelect(2, HighestScore()), scripts, cost=cost, deadline=100)
    assert (result.answer, result.stop_reason) == ("1", "timeout")
    # A server is not asked once the time is up, and the result says so.
    assert result.usage.unscored_steps == (cost == "whole_solutions")


def test_a_question_that_times_out_in_the_queue_samples_nothing():
    job = Job(QUESTION, SampleAndSelect(2, HighestScore()), None, ScriptedScorer(), deadline=0)
    result = Scheduler().solve(job)
    assert (result.solution, result.answer, result.stop_reason) == ("", None, "timeout")
