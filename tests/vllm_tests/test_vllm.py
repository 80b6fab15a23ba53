"""Real vLLM with SmolLM2-135M: in this process, and as servers on loopback.

`.ci/vllm` installs vLLM's CPU build in an environment of its own and runs these.
"""

import re
import subprocess
import sys
import weakref

import httpx
import pytest

from langchain_throw import ThrowReasoner
from langchain_throw.assembly.engine import Engine
from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import SMOL
from langchain_throw.errors import ServerError
from langchain_throw.policies.continuations import Continuation
from tests.agents import reply_and_score
from tests.checkpoints import SMALL_MODEL
from tests.prm_checkpoints import SmallPrm, scores_through_forks
from tests.vllm_servers import KEY, eventually, serving

APPLES = "Tom has 3 apples and buys 4 more. How many apples does he have?"
STORY = "Write a very long story about a dragon."
FIELDS = {
    "model": SMALL_MODEL,
    "dtype": "float32",
    "system_prompt": SMOL.system_prompt,
    "max_tokens": 70,
    "seed": 0,
}
FORKING = {"n": 2, "stage1_tokens": 9, "hard_threshold": 0, "k_hard": 1, "branch_factor": 2}


def metric(url, name):
    text = httpx.get(f"{url}/metrics").text
    return sum(map(float, re.findall(rf"^vllm:{name}{{.*}} (\S+)$", text, re.MULTILINE)))


@pytest.fixture(scope="module")
def local():
    with ThrowReasoner(**FIELDS, backend="transformers") as reasoner:
        yield reasoner


def check_against_the_local_runtime(reasoner, local):
    """Greedy text and its score survive a stage boundary and a fork, and seeds are kept to."""
    greedy = {"temperature": 0, "selection": "highest", **FORKING}
    ours, our_score = reply_and_score(local, APPLES, **greedy)
    theirs, their_score = reply_and_score(reasoner, APPLES, **greedy)
    assert (theirs.text, theirs.usage_metadata) == (ours.text, ours.usage_metadata)
    assert theirs.usage_metadata["output_tokens"] > 4 * FORKING["stage1_tokens"]
    assert their_score == pytest.approx(our_score, abs=0.05)
    chat = [("user", "12 * 3?"), ("assistant", "12 * 3 = 36"), ("user", "7108 * 719?")]
    ours, theirs = (each.invoke(chat, n=1, temperature=0) for each in (local, reasoner))
    assert "7108 * 719 = 5110652" in theirs.text == ours.text
    replies = reasoner.batch([STORY] * 2, n=1, max_tokens=16)
    assert (
        replies[0].text
        == replies[1].text
        != reasoner.invoke(STORY, n=1, max_tokens=16, seed=1).text
    )


class TestServer:
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls):
        with serving(SMALL_MODEL) as url:
            yield url

    def test_it_samples_what_the_local_runtime_does(self, url, local):
        check_against_the_local_runtime(ThrowReasoner(**FIELDS, base_url=url, api_key=KEY), local)

    def test_pruning_stops_the_servers_work(self, url, monkeypatch):
        taken, append = [], Continuation.append
        monkeypatch.setattr(Continuation, "append", lambda *a: taken.append(1) or append(*a))
        before = metric(url, "generation_tokens_total")
        reply = ThrowReasoner(**FIELDS, base_url=url, api_key=KEY).invoke(
            APPLES, strategy="best_of_n", max_tokens=1500, temperature=1.1, calculator=False
        )

        def is_idle():
            assert metric(url, "num_requests_running") == 0

        eventually(is_idle)
        metadata = reply.response_metadata["throw"]
        assert metadata["stop_reason"] == "bound"
        # Each branch may sample a few more tokens before the server sees its connection close.
        extra = metric(url, "generation_tokens_total") - before - len(taken)
        assert -16 <= extra <= 48

    def test_a_wrong_key_or_model_is_named(self, url):
        with pytest.raises(ServerError, match="Set api_key"):
            ThrowReasoner(**FIELDS, base_url=url, api_key="wrong").invoke(APPLES)
        with pytest.raises(ServerError, match="max-model-len"):
            ThrowReasoner(**FIELDS, base_url=url, api_key=KEY).invoke("x " * 3000)


def test_a_pooling_server_scores_as_the_checkpoints_authors_do(tmp_path, local):
    prm = SmallPrm(tmp_path, "qwen", SMALL_MODEL, auto_map={}, num_labels=2)
    tag = prm.tokenizer.convert_tokens_to_ids("<extra_0>")
    with serving(
        prm.folder, "--runner", "pooling", "--pooler-config", f'{{"step_tag_id": {tag}}}'
    ) as url:
        fields = {"prm": prm.folder, "prm_base_url": url, "api_key": KEY}
        engine = Engine(Plan.of(local.overridden(**fields)))
        question = engine.plan.question([("user", APPLES)])
        solutions, scores, _ = scores_through_forks(engine.job(question).scorer, question)
        for steps, measured in zip(solutions, scores, strict=True):
            assert measured == pytest.approx(prm.published_scores(APPLES, steps), abs=2e-3)
        metadata = local.invoke(APPLES, **fields, **FORKING).response_metadata["throw"]
        assert 1 <= metadata["prm_calls"] <= 2


def test_in_process_it_samples_what_the_local_runtime_does_and_aborts_what_it_stops(local):
    with ThrowReasoner(**FIELDS, backend="vllm") as reasoner:
        check_against_the_local_runtime(reasoner, local)
        reasoner.invoke(STORY, n=4, strategy="majority", max_tokens=1500, stop=[" "])
        vllm = Engine(Plan.of(reasoner), reasoner.loaded_models).policy._engine
        assert not vllm.has_unfinished_requests()
        weights = weakref.ref(vllm._get_driver_model_for_cleanup())
    assert weights() is None
    with reasoner:
        assert reasoner.invoke(STORY, n=1, max_tokens=4).usage_metadata["output_tokens"] == 4


def test_a_script_with_no_main_guard_runs_and_exits_cleanly(tmp_path, local):
    """As in a notebook, too: inside a running loop, with a standard output that is no file."""
    script = tmp_path / "script.py"
    script.write_text(f"""
import asyncio, contextlib, io, random
from langchain_throw import MathAnswerParser, ThrowReasoner
chain = ThrowReasoner(**{FIELDS}, backend="vllm", temperature=0, n=2) | MathAnswerParser()
async def cell():
    with contextlib.redirect_stdout(io.StringIO()):
        return chain.invoke({APPLES!r})
random.seed(5)
stream = random.Random(5)
print(asyncio.run(cell()))
assert random.getrandbits(32) in [stream.getrandbits(32) for _ in range(10**5)], "reseeded"
""")
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=400)
    answer = local.invoke(APPLES, temperature=0, n=2).response_metadata["throw"]["answer"]
    assert (run.returncode, run.stdout) == (0, f"{answer}\n"), run.stderr
    assert "Traceback" not in run.stderr
