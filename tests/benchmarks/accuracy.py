"""The smol preset's accuracy and tokens beside its baselines, on the same samples.

    python -m tests.benchmarks.accuracy PROBLEMS --samples DIR [--limit 150] [--dtype int8]

N whole solutions to each problem are sampled once, resumably, and each strategy's own code then
searches over them. A seeded branch does not depend on its siblings, so a strategy that never forks
sees the tokens that it would sample live.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from rich.progress import track

from langchain_throw.answers import same_answer
from langchain_throw.engine import engine_for
from langchain_throw.evaluation.fitting import auc, solution_scores
from langchain_throw.evaluation.problems import read_problems
from langchain_throw.evaluation.samples import SampleStore, sample_into
from langchain_throw.options import Options
from langchain_throw.presets import SMOL
from langchain_throw.rewards.head import Head
from tests.scripted import play, tokens_of

STRATEGIES = {
    "Best-of-8": Options(strategy="best_of_n", early_stop=False),
    "Majority of 8": Options(strategy="majority", early_stop=False),
    "Majority of 8, with the bound": Options(strategy="majority"),
    "smol": Options(preset="smol"),
}


def sample(problems, head, args):
    options = Options(preset="smol", seed=0, dtype=args.dtype)
    questions = [options.build_question([("user", problem.text)]) for problem in problems]
    args.samples.mkdir(parents=True, exist_ok=True)
    store = SampleStore(args.samples, head.fingerprint, head.layers, SMOL.search.n)
    if missing := [question for question in dict.fromkeys(questions) if question not in store]:
        list(track(sample_into(store, engine_for(options), missing), total=len(missing)))
    return [store.read(question) for question in questions]


def script(solution, head):
    scores = head.step_scores(solution.features).tolist() if head else [1.0] * len(solution.steps)
    steps = [(*step, score) for step, score in zip(solution.steps, scores, strict=True)]
    return tokens_of(steps, "length" if solution.answer is None else "stop")


def estimate(statistic, count, form):
    """The statistic over all problems, with a 95% bootstrap interval over problems."""
    resamples = np.random.default_rng(0).integers(count, size=(2000, count))
    low, high = np.percentile([statistic(rows) for rows in resamples], [2.5, 97.5])
    return f"{statistic(np.arange(count)):{form}} ({low:{form}} to {high:{form}})"


def points(values, form=".1f"):
    return estimate(lambda rows: 100 * values[rows].mean(), len(values), form)


def report(problems, pools, head):
    def grade(attempts, problem):
        return [same_answer(attempt.answer or "", problem.answer) for attempt in attempts]

    grades = np.array(list(map(grade, pools, problems)))
    right = {"One sample": grades.mean(1)}
    tokens = {"One sample": np.mean([len(script(each, None)) for pool in pools for each in pool])}
    for name, options in STRATEGIES.items():
        prm = None if options.strategy == "majority" else head
        scripts = [[script(solution, prm) for solution in pool] for pool in pools]
        results = [play(options.build_strategy(), pool)[0] for pool in scripts]
        right[name] = np.array(
            [grade([r], p)[0] for r, p in zip(results, problems, strict=True)], float
        )
        tokens[name] = np.mean([result.policy_tokens for result in results])

    print("| Strategy | Accuracy, % | smol minus this, paired | Tokens |\n|---|---|---|---|")
    for name, values in right.items():
        gap = "" if name == "smol" else points(right["smol"] - values, "+.1f")
        print(f"| {name} | {points(values)} | {gap} | {tokens[name]:,.0f} |")
    for difficulty in ("easy", "hard"):
        rows = [result.difficulty == difficulty for result in results]
        print(f"{difficulty}: {sum(rows)} problems, {100 * right['smol'][rows].mean():.1f}% right")

    features = [solution.features for pool in pools for solution in pool]
    scores = solution_scores(features, head.weight, head.bias).view(grades.shape)
    grades = torch.from_numpy(grades)
    overall = estimate(lambda rows: auc(scores[rows], grades[rows]), len(problems), ".3f")
    within = np.array([each for each in map(auc, scores, grades) if each is not None])
    print(f"AUC: {overall}")
    print("AUC within a problem:", estimate(lambda rows: within[rows].mean(), len(within), ".3f"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path)
    parser.add_argument("--samples", type=Path, required=True)
    parser.add_argument("--limit", type=int)
    parser.add_argument("--dtype")
    args = parser.parse_args()
    problems, head = read_problems(args.problems)[: args.limit], Head.load(SMOL.prm)
    print(f"{len(problems)} problems")
    report(problems, sample(problems, head, args), head)


if __name__ == "__main__":
    main()
