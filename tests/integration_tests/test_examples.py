"""Run each tutorial's script as it stands, with a small model behind the presets' names."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from langchain_throw import ThrowReasoner
from langchain_throw.config.presets import PRESETS, SMOL
from tests.agents import Scripted, calls_the_tool, scripted_model
from tests.checkpoints import SMALL_MODEL, engine_on
from tests.serving import serving

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
APPLES = "Tom has 3 apples and buys 4 more. How many apples does he have?"
# What each script must print.
PRINTS = {
    "first_chain.py": r"\A7\n.*Answer: .*\d+ tokens in",
    "with_ollama.py": r"Answer: 15548.36, from 4 calls",
    "agent_tool.py": r"\AAnswer: \S+\nTrust: ",
    "watch_stages.py": r"\AStage 1.*The question is (easy|hard)\n.*throw\.selected\n\Z",
    "paper_on_a_gpu.py": r"Best-of-8: .*as printed: .*the bound: .* tokens in",
    "serve_many.py": r"\A(A box[^\n]*\((completed|bound|no_answer)\)\n){3}\Z",
    "evaluate_and_tune.sh": r"10 problems.*L1=32.*Saved tuned\.json.*Answer: ",
    "fit_a_prm.sh": r"auc within problem.*Saved head\.safetensors.*Answer: ",
}


def compound(messages, number):
    return "\\boxed{15548.36}" if len(messages) > 2 else "9400 * 1.003^168 = 15500"


@pytest.fixture(scope="module", autouse=True)
def weights():
    """Held here, so that every script shares one copy."""
    return engine_on(SMALL_MODEL, None, None).backend.model


@pytest.fixture
def run(monkeypatch, tmp_path, capsys, throw):
    small = replace(SMOL, model=SMALL_MODEL, prm="confidence", max_tokens=64)
    for name, preset in PRESETS.items():
        search = replace(preset.search.scaled_to(4), stage1_tokens=24)
        monkeypatch.setitem(
            PRESETS, name, replace(small, search=search, selection=preset.selection)
        )
    monkeypatch.setattr(
        "langchain_throw.config.presets.SMOL3", replace(PRESETS["smol3"], widening=True)
    )
    monkeypatch.setattr("langchain_ollama.ChatOllama", lambda model: Scripted(reply=compound))
    monkeypatch.setattr("secrets.randbits", lambda bits: 0)
    monkeypatch.chdir(shutil.copytree(EXAMPLES, tmp_path / "examples"))

    def run_line(line):
        code, out, err = throw(*shlex.split(line)[1:])
        assert not code, err
        return out

    def run(name, *arguments):
        if name.endswith(".sh"):
            return "".join(map(run_line, re.findall("^throw .*", Path(name).read_text(), re.M)))
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(name, run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("name", PRINTS)
def test_an_example_runs(run, name):
    assert re.search(PRINTS[name], printed := run(name), re.DOTALL), printed


def test_the_agent_example_calls_the_tool(run, monkeypatch):
    model = scripted_model(calls_the_tool(APPLES), "Done.")
    monkeypatch.setattr("langchain.agents.factory.init_chat_model", lambda name: model)
    assert re.search("tool: Answer: .*ai: Done", run("agent_tool.py", "a:model"), re.DOTALL)


def test_the_server_example_calls_the_server(run):
    with serving(ThrowReasoner(llm=Scripted(reply=lambda *_: "\\boxed{7}"))) as url:
        printed = run("call_the_server.py", url)
    assert re.fullmatch(r"Answer: 7 \(trust: medium\)\nStage 1.*\n\\boxed\{7\}", printed, re.DOTALL)


def test_the_mcp_example_calls_the_tool(tiny):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [sys.executable, EXAMPLES / "call_over_mcp.py", "--model", tiny, "--max-tokens", "2"]
    printed = subprocess.check_output(command, env=os.environ | {"PATH": path}, text=True)
    assert re.search("Stage 1: sampling.*'trust': 'low'", printed, re.DOTALL), printed


def test_every_example_is_tested_and_stands_whole_in_a_tutorial():
    pages = "".join(page.read_text() for page in ROOT.glob("docs/tutorials/*.md"))
    shown = dict(re.findall(r'```\w+ title="examples/(\S+)"\n(.*?)```', pages, re.DOTALL))
    assert shown == {path.name: path.read_text() for path in EXAMPLES.iterdir() if path.is_file()}
    assert shown.keys() == {*PRINTS, "problems.csv", "call_the_server.py", "call_over_mcp.py"}
