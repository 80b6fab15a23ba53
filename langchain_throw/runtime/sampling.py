"""Draw tokens so that each draw depends on its own key alone."""

from collections.abc import Sequence

import torch


def sample_tokens(
    logits: torch.Tensor, temperatures: Sequence[float], keys: Sequence[int]
) -> torch.Tensor:
    """Sample each row by the Gumbel-max trick.

    Inverting the cumulative distribution would be cheaper, but there a rounding error in one
    probability shifts every later token's interval, and batch-mates would change more draws.
    """
    # A branch's rival guesses for one position have one key.
    noise_rows = {key: row for row, key in enumerate(dict.fromkeys(keys))}
    noise = torch.empty_like(logits[: len(noise_rows)])
    generator = torch.Generator(logits.device)
    for row, key in zip(noise, noise_rows, strict=True):
        row.uniform_(generator=generator.manual_seed(key))
    noise.clamp_(min=torch.finfo(noise.dtype).tiny).log_().neg_().log_()
    if len(noise) < len(keys):
        noise = noise[[noise_rows[key] for key in keys]]
    return logits.addcmul(noise, logits.new_tensor(temperatures)[:, None], value=-1).argmax(-1)
