"""How a question's time grows with the work, and what each interface adds to it.

python -m tests.benchmarks.scaling PROBLEMS HARD_PROBLEMS [--limit 5] [--cases A B] [--preset smol]

A case's questions take turns through the interfaces, and then go in one batch, which may find a
chat's turns cached. A chat leaves out the tool and the command line, which take one question.
"""

import argparse
import json
import subprocess
import sys
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import fmean

from langchain_throw import ThrowReasoner
from langchain_throw.evaluation.problems import read_problems
from tests.benchmarks.interfaces import interfaces_of, timed

EVERYDAY = Path(__file__).with_name("everyday.jsonl")
CHAT_TURNS = 10
CASES = "usual", "n=32", "long", "chat", "hard", "everyday"


def lengthened(text, others):
    background = " ".join(each.text for each in others)[: 9 * len(text)]
    return f"Ignore these earlier problems: {background}\n\nSolve only this one: {text}"


def after_chat(text, earlier):
    pairs = ([("user", each.text), ("assistant", rf"\boxed{{{each.answer}}}")] for each in earlier)
    return [*(turn for pair in pairs for turn in pair), ("user", text)]


def questions_of(case, args):
    problems = read_problems({"hard": args.hard, "everyday": EVERYDAY}.get(case, args.problems))
    texts, others = [each.text for each in problems[: args.limit]], problems[args.limit :]
    # Each gets other text before it, so that none finds its start in a cache.
    if case == "long":
        return [lengthened(text, others[at:]) for at, text in enumerate(texts)]
    if case == "chat":
        return [after_chat(text, others[at:][:CHAT_TURNS]) for at, text in enumerate(texts)]
    return texts


def command_line(fields, text):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in fields.items()]
    command = [Path(sys.executable).with_name("throw"), "solve", "-", "--json", *flags]
    return json.loads(subprocess.run(command, input=text.encode(), capture_output=True).stdout)


def measure(case, questions, fields):
    reasoner = ThrowReasoner(**fields)
    interfaces = interfaces_of(reasoner) | {"command line": partial(command_line, fields)}
    if case == "chat":
        del interfaces["tool"], interfaces["command line"]
    results = []
    for question, name in zip(questions, cycle(interfaces)):
        result, seconds, _ = timed(interfaces[name], question)
        results.append(result)
        print(f"  {name}: {seconds:.1f} s, {seconds - result['seconds']:.2f} s outside the search")
    prompt, sampled, seconds = (
        fmean(result[key] for result in results)
        for key in ("prompt_tokens", "policy_tokens", "seconds")
    )
    _, batched, _ = timed(reasoner.batch, questions)
    print(
        f"{case}: {prompt:.0f} prompt and {sampled:.0f} sampled tokens in {seconds:.1f} s; "
        f"a batch takes {batched / len(questions) / seconds:.2f} of that time",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path)
    parser.add_argument("hard", type=Path)
    parser.add_argument("--limit", type=int, default=5)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--preset")
    parser.add_argument("--model")
    parser.add_argument("--max-tokens", type=int)
    args = parser.parse_args()
    given = {name: getattr(args, name) for name in ("preset", "model", "max_tokens")}
    fields = {name: value for name, value in given.items() if value} | {"seed": 0}
    with ThrowReasoner(**fields) as loaded:  # Every case shares its weights.
        loaded.invoke("One and one?", max_tokens=1)
        for case in args.cases:
            measure(case, questions_of(case, args), fields | {"n": 32 if case == "n=32" else 8})


if __name__ == "__main__":
    main()
