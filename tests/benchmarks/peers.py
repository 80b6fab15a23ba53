"""A preset beside other ways to use eight samples, one question at a time.

python -m tests.benchmarks.peers PROBLEMS --out FILE [--preset smol] [--limit 20] [--sides a,b]

Run it in the environment that `.ci/vllm` makes, with `its-hub[lm]` added. All sides get the same
prompt, temperature and limits. They run in turn, since they do not fit in memory together.
Times are added to FILE as they come, so a run can be resumed. `--sides ''` only prints the report.
"""

import argparse
import json
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from copy import deepcopy
from functools import cache, partial
from pathlib import Path

import httpx
import numpy as np
import torch
from transformers import AutoModelForCausalLM

from langchain_throw import ThrowReasoner
from langchain_throw.answers import extract_answer
from langchain_throw.assembly.engine import Engine
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import PRESETS, SMOL, SMOL3_WITH_HEAD
from langchain_throw.evaluation.problems import Problem, read_problems
from langchain_throw.evaluation.records import is_right
from langchain_throw.policies.continuations import Continuation
from langchain_throw.runtime.devices import choose_dtype
from langchain_throw.runtime.features import token_features
from langchain_throw.runtime.linears import pack_linears
from langchain_throw.scheduling.steps import StepSplitter
from langchain_throw.scorers.head import Head
from tests.benchmarks.ratios import speed_up
from tests.vllm_servers import KEY, serving

N = 8
HEADS = {"smol": SMOL.prm, "smol3": SMOL3_WITH_HEAD.prm}
WARM_UP = Problem("What is 2 + 3? Reply with the number alone.", "5")


class Setup:
    """What all sides share. It loads no weights."""

    def __init__(self, preset, vllm_dtype):
        self.preset, self.head = PRESETS[preset], Head.load(HEADS[preset])
        self.options = Options(
            preset=preset, calculator=preset != "smol", seed=0, backend="transformers"
        )
        self.backend = Engine(Plan.of(self.options)).backend
        self.unquantized = choose_dtype(None, self.backend.device)
        self.vllm_dtype = vllm_dtype or self.unquantized

    def question_of(self, problem):
        """The peers have no calculator."""
        plan = Plan.of(self.options.overridden(calculator=False))
        return plan.question([("user", problem.text)])

    def answer_of(self, ids):
        checkpoint = self.backend.checkpoint
        text = checkpoint.tokenizer.decode(ids, skip_special_tokens=True)
        return extract_answer(text) if ids[-1] in checkpoint.end_tokens else None

    def sampled(self, samples):
        votes = Counter(filter(None, map(self.answer_of, samples)))
        answer = max(votes, key=votes.get, default=None)
        return {"answer": answer, "tokens": sum(map(len, samples)), "samples": samples}


@contextmanager
def ours(setup, rows, **fields):
    with ThrowReasoner(**setup.options.model_dump(exclude_unset=True), **fields) as reasoner:

        def solve(problem):
            result = reasoner.invoke(problem.text).response_metadata["throw"]
            return {"answer": result["answer"], "tokens": result["policy_tokens"]}

        yield solve


def vllm_server(setup):
    flags = ["--dtype", setup.vllm_dtype, "--generation-config", "vllm"]
    flags += ["--default-chat-template-kwargs", '{"enable_thinking": false}']
    return serving(setup.preset.model, *flags, "--no-enforce-eager", kv_gib=4)


@contextmanager
def vllm(setup, rows):
    def solve(problem):
        question = setup.question_of(problem)
        body = {"prompt": setup.backend.prompts.encode(question), "n": N, "return_token_ids": True}
        body |= {"temperature": question.temperature, "max_tokens": question.max_tokens}
        headers = {"Authorization": f"Bearer {KEY}"}
        reply = httpx.post(f"{url}/v1/completions", json=body, headers=headers, timeout=None)
        return setup.sampled(
            [each["token_ids"] for each in reply.raise_for_status().json()["choices"]]
        )

    with vllm_server(setup) as url:
        yield solve


@contextmanager
def its_hub(setup, rows):
    from its_hub import BetaSelfConsistency, OpenAICompatibleLanguageModel

    # A reply with no answer must not agree with another that has none.
    algorithm = BetaSelfConsistency(
        consistency_space_projection_func=lambda text: extract_answer(text) or text
    )
    with vllm_server(setup) as url:
        model = OpenAICompatibleLanguageModel(
            f"{url}/v1",
            KEY,
            setup.preset.model,
            system_prompt=setup.preset.system_prompt,
            max_completion_tokens=setup.preset.max_tokens,
            temperature=setup.options.temperature,
        )
        yield lambda problem: {
            "answer": extract_answer(algorithm.infer(model, problem.text, N)["content"])
        }


def stock_model(setup):
    model = AutoModelForCausalLM.from_pretrained(setup.preset.model, dtype=setup.unquantized)
    return model.to(setup.backend.device).requires_grad_(False)


@contextmanager
def generate(setup, rows):
    model, ends = stock_model(setup), setup.backend.checkpoint.end_tokens

    def until_end(ids):
        return ids[: next((at + 1 for at, token in enumerate(ids) if token in ends), None)]

    def solve(problem):
        question = setup.question_of(problem)
        prompt = torch.tensor([setup.backend.prompts.encode(question)], device=setup.backend.device)
        output = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            num_return_sequences=N,
            do_sample=True,
            temperature=question.temperature,
            top_k=0,
            max_new_tokens=question.max_tokens,
        )
        return setup.sampled([until_end(ids) for ids in output[:, prompt.shape[1] :].tolist()])

    yield solve


@contextmanager
def prm_passes(setup, rows, sampler):
    """One forward pass for each of a sampler's solutions. The sampler's time is added."""
    model, head = stock_model(setup), setup.head
    if setup.backend.device.type == "cpu":
        pack_linears(model, setup.unquantized)  # The stock layers would flatter us.

    @cache
    def read_once(instruction):
        """A PRM of its own would not read the policy's instruction at all."""
        return model(torch.tensor([instruction], device=model.device)).past_key_values

    def score(problem, ids):
        question = setup.question_of(problem)
        text = Continuation.begin(question, setup.backend.prompts.prepare(question), head.layers)
        instruction = setup.backend.prompts.preamble(question, text.prompt)
        inputs = torch.tensor([text.prompt[len(instruction) :] + ids[:-1]], device=model.device)
        output = model(
            inputs,
            past_key_values=deepcopy(read_once(instruction)),
            output_hidden_states=True,
            logits_to_keep=len(ids),
        )
        states = [output.hidden_states[layer][0, -len(ids) :] for layer in head.layers]
        features = token_features(output.logits[0].float(), inputs.new_tensor(ids), states)
        steps = StepSplitter(head.separator)
        for token_id, each in zip(ids, features, strict=True):
            steps.add(next(text.append(token_id, each, question.max_tokens)))
        return np.prod(
            [each.value for each in head.score([(None, s.tokens) for s in steps.complete])]
        )

    def solve(problem):
        row = rows[sampler][problem.text]
        answered = filter(setup.answer_of, row["samples"])
        best = max(answered, key=partial(score, problem), default=None)
        return {
            "answer": best and setup.answer_of(best),
            "tokens": row["tokens"],
            "seconds": row["seconds"],
        }

    yield solve


SIDES = {
    "ours": ours,
    "vllm": vllm,
    "vllm+prm": partial(prm_passes, sampler="vllm"),
    "its-hub": its_hub,
    "generate": generate,
    "generate+prm": partial(prm_passes, sampler="generate"),
    "best-of-n": partial(ours, strategy="best_of_n", early_stop=False),
    "unquantized": lambda setup, rows: ours(setup, rows, dtype=setup.unquantized),
}


def run(side, problems, setup, rows, out):
    if not (waiting := [problem for problem in problems if problem.text not in rows[side]]):
        return
    with SIDES[side](setup, rows) as solve:
        for problem in [WARM_UP, *waiting]:
            started, row = time.perf_counter(), solve(problem)
            row["seconds"] = row.get("seconds", 0) + time.perf_counter() - started
            row |= {"side": side, "problem": problem.text}
            rows[side][problem.text] = row
            with out.open("a") as file:
                print(json.dumps(row), file=file)


def report(problems, rows):
    for side in SIDES:
        shared = [p for p in problems if p.text in rows[side] and p.text in rows["ours"]]
        if not shared:
            continue
        theirs, own = ([rows[s][p.text]["seconds"] for p in shared] for s in (side, "ours"))
        right = sum(is_right(rows[side][p.text]["answer"], p) for p in shared)
        tokens = np.mean([rows[side][p.text].get("tokens", np.nan) for p in shared])
        print(
            f"{side}: {np.mean(theirs):.1f} s, {tokens:.0f} tokens, {right} of {len(shared)} "
            f"right; ours is {speed_up(theirs, own)} as fast"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--preset", choices=HEADS, default="smol3")
    parser.add_argument("--limit", type=int, default=20)
    parser.add_argument("--sides", default=",".join(SIDES))
    parser.add_argument("--vllm-dtype")
    args = parser.parse_args()
    problems, rows = read_problems(args.problems)[: args.limit], defaultdict(dict)
    args.out.touch()
    for row in map(json.loads, args.out.read_text().splitlines()):
        rows[row["side"]][row["problem"]] = row
    setup = Setup(args.preset, args.vllm_dtype)
    for side in filter(None, args.sides.split(",")):
        run(side, problems, setup, rows, args.out)
    report(problems, rows)


if __name__ == "__main__":
    main()
