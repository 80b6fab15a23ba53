"""What a policy knows about a token as it samples it, and so can hand a scorer for free."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class TokenFeatures:
    states: torch.Tensor
    """(layers, hidden size): the states from which the token was predicted."""
    surprisal: float
    """Minus the token's log-probability, before temperature."""
    entropy: float

    @classmethod
    def from_logprobs(cls, logprob: float, likeliest: Collection[float]) -> TokenFeatures:
        """From what vLLM reports. The other tokens count as one, so the entropy is a bit low."""
        rest = max(1e-12, 1 - sum(map(math.exp, likeliest)))
        entropy = -sum(math.exp(each) * each for each in [*likeliest, math.log(rest)] if each > -99)
        return cls(torch.empty(0), -logprob, max(0.0, entropy))


def token_features(
    logits: torch.Tensor, tokens: torch.Tensor, layer_states: Sequence[torch.Tensor]
) -> list[TokenFeatures]:
    log_probs = logits.log_softmax(-1)
    surprisals = -log_probs.gather(1, tokens[:, None])[:, 0]
    entropies = -(log_probs.exp() * log_probs).sum(-1)
    states = torch.stack([*layer_states], 1).cpu() if layer_states else torch.empty(len(tokens), 0)
    return list(map(TokenFeatures, states, surprisals.tolist(), entropies.tolist()))
