"""Models with random weights that follow a recording.

Every pass, draw and score is computed, and then the recorded token or score takes its place, so
the search, the drafts and the work are those of a real run.
"""

import math
from bisect import bisect_right
from dataclasses import replace
from itertools import accumulate

import torch

from langchain_throw.policies.local import LocalPolicy
from langchain_throw.runtime.devices import choose_dtype
from langchain_throw.runtime.model import TreeModel
from langchain_throw.scorers.confidence import ConfidenceScorer
from langchain_throw.scorers.prm import Prm


class Script:
    """One recorded sample: its token ids, and the score at the end of each step."""

    def __init__(self, sample, tokenizer):
        steps = tokenizer(sample.steps, add_special_tokens=False).input_ids
        self.ids = [token for step in steps for token in step] + [tokenizer.eos_token_id]
        self._ends, self._scores = list(accumulate(map(len, steps))), sample.scores
        self._ends[-1] += 1

    def score(self, start, end):
        first, last = (bisect_right(self._ends, position) for position in (start, end))
        return math.prod(self._scores[first:last])


class ScriptedPolicy(LocalPolicy):
    def _sample(self, draws, states):
        self.rounds += 1
        samples = super()._sample(draws, states)
        for branch, guess, _ in draws:
            ids = self.scripts[branch.path[0]].ids
            position = min(len(self._open[branch].continuation.ids) + len(guess), len(ids) - 1)
            samples[branch][guess] = samples[branch][guess]._replace(token=ids[position])
        return samples


class ScriptedScores:
    def score(self, steps):
        scores, read = [], {branch: sum(s.tokens for s in branch.steps) for branch, _ in steps}
        for (branch, tokens), computed in zip(steps, super().score(steps), strict=True):
            start, read[branch] = read[branch], read[branch] + len(tokens)
            value = self.scripts[branch.path[0]].score(start, read[branch])
            scores.append(replace(computed, value=value))
        return scores


class ScriptedPrm(ScriptedScores, Prm):
    pass


class ScriptedConfidence(ScriptedScores, ConfidenceScorer):
    pass


def random_model(auto_class, config, device):
    with device:
        model = auto_class.from_config(config, dtype=torch.bfloat16)
        return TreeModel(model, device, choose_dtype(None, device))
