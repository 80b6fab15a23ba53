"""How many times as fast one side is, from paired times."""

import numpy as np


def speed_up(baseline_seconds, seconds):
    """The ratio of the totals, with a 95% bootstrap interval over problems."""
    baseline, own = np.array(baseline_seconds), np.array(seconds)
    resamples = np.random.default_rng(0).integers(len(own), size=(2000, len(own)))
    low, high = np.percentile(baseline[resamples].sum(1) / own[resamples].sum(1), [2.5, 97.5])
    return f"{baseline.sum() / own.sum():.2f}x ({low:.2f} to {high:.2f})"
