"""Keep steps' features small enough to commit, since working them out costs as much as sampling.

Each kind of state is reduced to its main principal components, which are rounded. The first
steps to be packed fix the components. Later ones go in further files.
"""

from functools import cache

import numpy as np
import torch

from langchain_throw.scorers.head import STATISTICS
from tests.benchmarks.accuracy import RECORDINGS

BASIS = RECORDINGS / "smol3-basis.npz"
COMPONENTS = 128
# A basis vector's entries have a spread of about 2 in these units.
_BASIS_LEVELS = 100


def add(features, states_per_step):
    """`features` holds each problem's steps, by its id."""
    packed = read()
    if not (new := {key: steps for key, steps in features.items() if key not in packed}):
        return
    rows = torch.cat([*new.values()]).float()
    states = rows[:, :-STATISTICS].unflatten(1, (states_per_step, -1)).transpose(0, 1)
    if not BASIS.exists():
        _fit_basis(states)
    mean, basis = _read_basis()
    np.savez_compressed(
        RECORDINGS / f"smol3-features-{len(packed):04}.npz",
        ids=[*new],
        steps=[*map(len, new.values())],
        codes=((states - mean) @ basis.pinverse()).round().clamp(-127, 127).char().mT,
        statistics=rows[:, -STATISTICS:].half(),
    )


def read():
    features = {}
    for path in sorted(RECORDINGS.glob("smol3-features-*.npz")):
        stored, (mean, basis) = np.load(path), _read_basis()
        states = torch.tensor(stored["codes"]).float().mT @ basis + mean
        rows = torch.cat([*states, torch.tensor(stored["statistics"])], dim=1)
        features |= zip(stored["ids"].tolist(), rows.split(stored["steps"].tolist()), strict=True)
    return features


def _fit_basis(states):
    mean = states.mean(1, keepdim=True)
    torch.manual_seed(0)
    _, lengths, vectors = torch.pca_lowrank(states, 2 * COMPONENTS, niter=4)
    # One step of rounding is twice the spread along the last component that is kept.
    step = 2 * lengths[:, COMPONENTS - 1, None, None] / states.shape[1] ** 0.5
    levels = (vectors[..., :COMPONENTS].mT * _BASIS_LEVELS).round().char()
    np.savez_compressed(BASIS, mean=mean, levels=levels, scale=step / _BASIS_LEVELS)


@cache
def _read_basis():
    stored = {name: torch.tensor(array) for name, array in np.load(BASIS).items()}
    return stored["mean"], stored["levels"] * stored["scale"]
