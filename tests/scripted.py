"""A policy and a scorer that follow a script, so that the real search runs with no model."""

import random

from langchain_throw.scheduling.driver import inline, run_searches
from langchain_throw.scheduling.jobs import Job
from langchain_throw.search.protocols import Question, Scorer, StepScore, Token

QUESTION = Question((("user", "?"),), temperature=0.7, max_tokens=2048, seed=0)


def tokens_of(steps, end="stop"):
    """From (text, length in tokens, score) steps. A step's last token holds its text and score."""
    tokens = []
    for text, length, score in steps:
        tokens += [Token("")] * (length - 1) + [Token(text, features=score)]
    return [*tokens[:-1], Token(tokens[-1].text, end, tokens[-1].features)]


def solution(scores, answer, step_length=2, end="stop"):
    last = "I give up" if answer is None else f"The answer is {answer}"
    texts = ["step\n"] * (len(scores) - 1) + [last]
    return tokens_of([(t, step_length, s) for t, s in zip(texts, scores, strict=True)], end)


class ScriptedPolicy:
    """`scripts` maps a path to the tokens that the branch samples after its start or its fork.

    With a `jitter` seed, each branch gets 0 to 3 tokens a round, as from a server or from drafts.
    """

    def __init__(self, scripts, jitter=None):
        self.scripts = scripts
        self.open = {}
        self.widest_round = 0
        self._jitter = None if jitter is None else random.Random(jitter)

    def start(self, question, branches, feature_layers, deadline):
        for branch in branches:
            self.open[branch] = [0, iter(self.scripts[branch.path])]

    def advance(self, limits):
        self.widest_round = max(self.widest_round, len(limits))
        for branch, limit in limits.items():
            state = self.open[branch]
            for _ in range(self._jitter.randrange(4) if self._jitter else 1):
                if state[0] < limit and (token := next(state[1], None)):
                    state[0] += 1
                    yield branch, token

    def fork(self, parent, child):
        self.open[child] = [parent.length, iter(self.scripts[child.path])]

    def release(self, branch):
        del self.open[branch]


class ScriptedScorer(Scorer):
    separator = "\n"

    def __init__(self, cost="free"):
        self.cost = cost

    def score(self, steps):
        return [StepScore(tokens[-1].features, len(tokens)) for _, tokens in steps]


def play(strategy, scripts, jitter=None, cost="free", **limits):
    """Run one search; return its result and its events. A list scripts the first branches."""
    if isinstance(scripts, list):
        scripts = {(index,): tokens for index, tokens in enumerate(scripts)}
    policy = ScriptedPolicy(scripts, jitter)
    job = Job(QUESTION, strategy, policy, ScriptedScorer(cost), **limits)
    *events, result = (report for _, report in run_searches([job], inline))
    assert not policy.open
    return result, events


def of_kind(kind, events):
    return [event for event in events if isinstance(event, kind)]
