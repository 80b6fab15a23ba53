"""Rough use gives a result or a clear error, and the next call works."""

import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langchain_throw.answers import extract_answer
from langchain_throw.errors import ModelLoadError, QuestionTooLongError
from langchain_throw.scheduling.steps import StepSplitter
from langchain_throw.scorers import head
from langchain_throw.search.protocols import Token, text_of

PIECES = [*"{}$\\\n .,=-1x", "\n\n", "\\boxed", "\\boxed{", "\\frac", "the answer is ", "#### "]
texts = st.lists(st.sampled_from([*PIECES, "Therefore, ", "**"]) | st.text(max_size=3), max_size=40)


@pytest.fixture
def then_works(reasoner):
    expected = reasoner.invoke("One and one?").text
    yield
    assert reasoner.invoke("One and one?").text == expected


def test_100_callers_each_get_their_own_answer(reasoner, then_works):
    questions = [f"{index % 10}+1?" for index in range(100)]
    alone = {question: reasoner.invoke(question).text for question in set(questions)}
    with ThreadPoolExecutor(100) as pool:
        replies = list(pool.map(reasoner.invoke, questions))
    assert [reply.text for reply in replies] == [alone[question] for question in questions]


def test_a_10_mb_question_is_refused_without_being_encoded(reasoner, then_works):
    with pytest.raises(QuestionTooLongError, match=r"10,000,0\d\d characters"):
        reasoner.invoke("1 + " * 2_500_000)


@pytest.mark.parametrize("settings", [{}, {"n": 1}, {"temperature": 0}, {"n": 1, "max_tokens": 1}])
@pytest.mark.parametrize(
    "question", ["三加四等于几", "كم يساوي ٣ + ٤؟", r"$\int_0^1 \frac{x}{\sqrt{" * 9, "Hi! 👋\x00"]
)
def test_any_text_is_read_whole(reasoner, question, settings):
    result = reasoner.invoke(question, **settings).response_metadata["throw"]
    # The tiny tokenizer has a token for each byte.
    overhead = reasoner.get_num_tokens_from_messages(reasoner._convert_input("x").to_messages()) - 1
    assert result["prompt_tokens"] == overhead + len(question.encode())
    assert (result["answer"], result["stop_reason"]) == (None, "no_answer")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:200],
        lambda data: data[:-40],
        lambda data: data[:-400] + b"\xff" * 400,
        lambda data: data.replace(b'"[16]"', b'"[99]"'),
        lambda data: data.replace(b'"[16]"', b'"1600"'),
        lambda data: data.replace(b'"[16]"', b'"[  ]"'),
    ],
)
def test_a_damaged_head_is_named(reasoner, then_works, tmp_path, damage):
    shipped = Path(head.__file__).with_name("smol-head.safetensors")
    (file := tmp_path / "head.safetensors").write_bytes(damage(shipped.read_bytes()))
    with pytest.raises(ModelLoadError, match="damaged"):
        head.Head.load(str(file)).check_shape(layers=24, hidden_size=2048)
    with pytest.raises(ModelLoadError):
        reasoner.invoke("One and one?", prm=file)


def command(*arguments, before="", **environment):
    code = f"{before}\nfrom langchain_throw.cli.main import main; main()"
    arguments = [sys.executable, "-c", code, *map(str, arguments), "--max-tokens", "8", "--json"]
    return subprocess.run(arguments, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_an_eval_that_runs_out_of_room_resumes(tiny, tmp_path, throw):
    (file := tmp_path / "p.csv").write_text("problem,answer\n1+1?,2\n1+2?,3\n1+3?,4\n")
    arguments = "eval", file, "--out", tmp_path / "run", "--model", tiny
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3500, 3500))"
    stopped = command(*arguments, before=limit)
    assert (stopped.returncode, "Traceback" in stopped.stderr) == (1, False)
    assert "The records so far are kept" in stopped.stderr
    _, out, _ = throw(*arguments, "--max-tokens", 8, "--json")
    assert json.loads(out)["problems"] == 3


class Hub(BaseHTTPRequestHandler):
    """Serves one folder as a model. While `is_cut`, the weights break off halfway."""

    def do_GET(self):
        files = {path.name: path.read_bytes() for path in self.server.folder.iterdir()}
        name = self.path.partition("?")[0].rpartition("/")[2]
        if "/tree/" in self.path:
            listing = [
                {"type": "file", "path": each, "size": len(data), "oid": sha256(data).hexdigest()}
                for each, data in files.items()
            ]
        else:
            listing = {"id": "a/b", "sha": "0" * 40, "siblings": [{"rfilename": f} for f in files]}
        data = files.get(name) or json.dumps(listing).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", sha256(data).hexdigest())
        self.end_headers()
        if self.command == "GET":
            is_cut = self.server.is_cut and name.endswith(".safetensors")
            self.wfile.write(data[: len(data) // 2] if is_cut else data)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


def test_an_interrupted_download_is_named_and_the_next_run_completes_it(tiny, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.folder, hub.is_cut = shutil.copytree(tiny, tmp_path / "model"), True
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": "0",
        }
        solve = "solve", "One and one?", "--model", "a/b"
        stopped = command(*solve, before="import time; time.sleep = lambda _: None", **environment)
        hub.is_cut = False
        resumed = command(*solve, **environment)
        hub.shutdown()
    assert stopped.returncode == 1
    assert "Error: 'a/b'" in stopped.stderr
    assert "connection" in stopped.stderr
    assert json.loads(resumed.stdout)["policy_tokens"] > 0


@given(texts, st.integers(0, 10**6))
def test_the_extractor_takes_any_text_and_a_closing_box_wins(pieces, number):
    text = "".join(pieces)
    assert extract_answer(text) != ""
    assert extract_answer(f"{text}\n\nSo it is $\\boxed{{{number}}}$.") == str(number)


@given(texts.filter(bool), st.sampled_from(["\n", "\n\n", "."]), st.integers(1, 90))
def test_the_splitter_loses_nothing_and_cuts_only_where_it_may(pieces, separator, count):
    splitter = StepSplitter(separator)
    for index, piece in enumerate(pieces, 1):
        splitter.add(Token(piece, "stop" if index == len(pieces) else None, count=count))
    steps = list(splitter.complete)
    assert "".join(text_of(step.tokens) for step in steps) == "".join(pieces)
    assert sum(step.length for step in steps) == steps[-1].ends_at == count * len(pieces)
    for step in steps[:-1]:
        text = text_of(step.tokens).lstrip()
        assert separator in text or (text and step.length > 128 and "\n" in step.tokens[-1].text)
        assert separator not in text_of(step.tokens[:-1]).lstrip()
