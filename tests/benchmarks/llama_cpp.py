"""Beside llama.cpp's server, which must run SmolLM3-3B and be built for this processor.

    llama-server -m Q4_0.gguf --host 127.0.0.1 --port 8080 --parallel 8 --kv-unified -c 16384
    python -m tests.benchmarks.llama_cpp PROBLEMS --out FILE.jsonl.gz --sides plain,llm --batch 2

The sides take turns on each problem, and the first is the one that the others are compared with.
A run resumes from its file. With --batch, questions overlap, and only the accuracy means anything.
The sides vote,our-vote,undrafted,default split the gain into the pass, the search and the drafts.
For the side `agent`, give the server `--chat-template-file tests/benchmarks/smollm3_tools.jinja`.
"""

import argparse
import gzip
import json
import re
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from matplotlib.figure import Figure
from openai import OpenAI

from langchain_throw import ThrowReasoner, create_math_tool
from langchain_throw.answers import extract_answer
from langchain_throw.answers.voting import canonical_answers
from langchain_throw.config.presets import BOXED_PROMPT, SMOL3
from langchain_throw.evaluation.intervals import accuracy_interval, difference_interval
from langchain_throw.evaluation.problems import read_problems
from langchain_throw.evaluation.records import is_right
from tests.benchmarks.accuracy import show
from tests.benchmarks.ratios import speed_up
from tests.benchmarks.vote import winner_of

SAMPLING = {"temperature": 0.7, "top_p": 1, "max_tokens": SMOL3.max_tokens, "seed": 0}
EXTRA = {"top_k": 0, "min_p": 0, "chat_template_kwargs": {"enable_thinking": False}}
NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")
AGENT_PROMPT = (
    "You cannot do arithmetic. Pass each question to solve_math, word for word, and then reply "
    "with its answer."
)

LABELS = {
    "plain": "llama.cpp, step by step",
    "one": "llama.cpp, one sample",
    "vote": "llama.cpp, a vote of 8",
    "our-vote": "Our vote of 8, no drafts",
    "undrafted": "ThrowReasoner(), no drafts",
    "default": "ThrowReasoner()",
    "base_url": "ThrowReasoner(base_url=...)",
    "llm": "ThrowReasoner(llm=...)",
    "agent": "An agent with the tool",
}


def its_own(url, instruction, n, question):
    messages = [{"role": "system", "content": instruction}, {"role": "user", "content": question}]
    reply = OpenAI(base_url=url, api_key="none", timeout=3600).chat.completions.create(
        model="any", messages=messages, n=n, extra_body=EXTRA, **SAMPLING
    )
    return {"samples": [choice.message.content for choice in reply.choices]}


def grade(row, problem):
    """The peer often marks no answer. It then gets the benefit of the doubt on its last line."""
    if "samples" not in row:
        return is_right(row["answer"], problem)
    answers = []
    for text in row["samples"]:
        closing = NUMBER.findall(text.strip().rpartition("\n")[2])
        likeliest = [each for each in closing if is_right(each, problem)] or closing
        answers += filter(None, [extract_answer(text) or next(reversed(likeliest), None)])
    groups = canonical_answers(answers, problem.text)
    return is_right(winner_of(map(groups.get, answers)), problem)


def ours(reasoner, question):
    reply = reasoner.invoke(question)
    result = reply.response_metadata["throw"]
    return {key: result[key] for key in ("answer", "policy_tokens", "trust")} | {"text": reply.text}


def undrafted(reasoner, question):
    with patch.object(reasoner.load().policy, "cheap_rows", 0):
        return ours(reasoner, question)


def agent(llm, reasoner, question):
    """An answer counts only if the outer model called the tool for it."""
    graph = create_agent(llm, [create_math_tool(reasoner)], system_prompt=AGENT_PROMPT)
    messages = graph.invoke({"messages": question}, {"recursion_limit": 12})["messages"]
    has_called = any(isinstance(message, ToolMessage) for message in messages)
    texts = [str(message.text) for message in messages[1:]]
    return {"samples": texts[-1:] if has_called else [], "texts": texts}


def make_sides(url):
    chat = partial(ChatOpenAI, base_url=url, api_key="none", model="any", timeout=3600)
    reasoner = partial(ThrowReasoner, seed=0, request_timeout=3600)
    served, default = reasoner(base_url=url), reasoner()
    return default, {
        "plain": partial(its_own, url, BOXED_PROMPT, 1),
        "one": partial(its_own, url, SMOL3.system_prompt, 1),
        "vote": partial(its_own, url, SMOL3.system_prompt, 8),
        "our-vote": partial(undrafted, reasoner(strategy="majority", early_stop=False)),
        "undrafted": partial(undrafted, default),
        "default": partial(ours, default),
        "base_url": partial(ours, served),
        "llm": partial(ours, reasoner(llm=chat())),
        "agent": partial(agent, chat(temperature=0, extra_body=EXTRA), served),
    }


def columns_of(rows, names):
    """By side, its rows for the problems that every side has done."""
    by_side = defaultdict(dict)
    for row in rows:
        by_side[row["side"]][row["index"]] = row
    shared = sorted(set.intersection(*(set(by_side[name]) for name in names)))
    return {name: [by_side[name][index] for index in shared] for name in names}


def report(columns, is_timed):
    (baseline, first), *_ = columns.items()
    for name, column in columns.items():
        show(name, [row["is_right"] for row in column])
        if column is not first:
            gains = [a["is_right"] - b["is_right"] for a, b in zip(column, first, strict=True)]
            show(f"  over {baseline}", gains, difference_interval)
        if is_timed:
            theirs, own = ([row["seconds"] for row in each] for each in (first, column))
            print(f"  {fmean(own):.1f} s, {speed_up(theirs, own)} as fast as {baseline}")


def plot(columns, path):
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    for name, column in columns.items():
        grades, seconds = [row["is_right"] for row in column], fmean(r["seconds"] for r in column)
        marker = "s" if "samples" in column[0] else "o"
        [point] = axes.plot(seconds, fmean(grades), marker, label=LABELS[name])
        axes.vlines(seconds, *accuracy_interval(grades), color=point.get_color(), alpha=0.35)
    axes.set(xlabel="Seconds a question", ylabel="Share right (95% interval)")
    axes.set(xlim=(0, None), ylim=(0, 1.02), title=f"SmolLM3-3B, {len(column)} problems")
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--url", default="http://127.0.0.1:8080/v1")
    parser.add_argument("--sides", default="vote,one,plain,default,base_url")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--plot", type=Path)
    flags = parser.parse_args()
    problems, names = read_problems(flags.problems)[: flags.limit], flags.sides.split(",")
    default, sides = make_sides(flags.url)
    flags.out.touch()
    rows = [*map(json.loads, gzip.decompress(flags.out.read_bytes()).splitlines())]
    done = {(row["index"], row["side"]) for row in rows}
    tasks = [task for task in product(range(len(problems)), names) if task not in done]
    if any(name in ("our-vote", "undrafted", "default") for _, name in tasks):
        default.invoke("How many?", max_tokens=1)  # The server has loaded its model too.

    def run(task):
        index, name = task
        started, row = time.perf_counter(), sides[name](problems[index].text)
        row |= {"seconds": time.perf_counter() - started, "index": index, "side": name}
        rows.append(row)
        with flags.out.open("ab") as file:
            file.write(gzip.compress(f"{json.dumps(row)}\n".encode()))

    with ThreadPoolExecutor(flags.batch) as pool:
        list(pool.map(run, tasks))
    rows = [row for row in rows if row["index"] < len(problems)]
    graded = [row | {"is_right": grade(row, problems[row["index"]])} for row in rows]
    report(columns := columns_of(graded, names), flags.batch == 1)
    if flags.plot:
        plot(columns, flags.plot)


if __name__ == "__main__":
    main()
