"""Intervals for a share."""

import math

Z_95 = 1.959964


def wilson_interval(hits: float, trials: float) -> tuple[float, float]:
    """The 95% score interval, which stays honest for few trials and for rates near 0 or 1."""
    centre = hits + Z_95**2 / 2
    spread = Z_95 * math.sqrt(max(0.0, hits * (trials - hits) / trials) + Z_95**2 / 4)
    scale = trials + Z_95**2
    return max(0.0, (centre - spread) / scale), min(1.0, (centre + spread) / scale)
