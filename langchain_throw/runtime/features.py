"""Work out tokens' features from a pass's logits and states."""

from collections.abc import Sequence

import torch

from langchain_throw.search.protocols import TokenFeatures


def token_features(
    logits: torch.Tensor, tokens: torch.Tensor, layer_states: Sequence[torch.Tensor]
) -> list[TokenFeatures]:
    log_probs = logits.log_softmax(-1)
    surprisals = -log_probs.gather(1, tokens[:, None])[:, 0]
    entropies = -log_probs.exp().mul_(log_probs).sum(-1)
    states = torch.stack([*layer_states], 1).cpu() if layer_states else torch.empty(len(tokens), 0)
    return list(map(TokenFeatures, surprisals.tolist(), entropies.tolist(), states, strict=True))
