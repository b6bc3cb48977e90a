"""Retention and its interval: Fieller's, with seeds and items combined as Banerjee does."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit


@dataclass(frozen=True)
class Retention:
    value: float
    low: float
    high: float
    by_seed: list[float]


def balanced_weights(keys: Sequence[str]) -> np.ndarray:
    """Item weights under which every key counts the same."""
    _, stratum, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    weights: np.ndarray = 1 / (len(sizes) * sizes[stratum])
    return weights


def retention(before: np.ndarray, after: np.ndarray, keys: Sequence[str], level: float) -> Retention | None:
    """`before` is the gap on each item, and `after` the same for each seed: (seeds, items).

    The interval holds every r with (A − r·D)² ≤ t(S−1)²·V_seed + t(n−1)²·V_item(r). That is a quadratic
    in r, and the set is unbounded, so None, exactly when the gap before is not clearly non-zero.
    """
    seeds, items = after.shape
    weights = balanced_weights(keys)
    gap, by_seed = float(weights @ before), after @ weights
    quantile = (1 + level) / 2
    item_t2 = stdtrit(items - 1, quantile) ** 2
    seed_term = stdtrit(seeds - 1, quantile) ** 2 * by_seed.var(ddof=1) / seeds if seeds > 1 else 0.0

    curvature = gap**2 - item_t2 * _covariance_of_means(before, before, keys)
    if not curvature > 0:
        return None
    # Solved for the distance from the estimate, where an unchanged model gives exactly zero width.
    value = 1 + float(weights @ (after - before).mean(0)) / gap
    residual = (after - before).mean(0) - (value - 1) * before
    slope = item_t2 * _covariance_of_means(residual, before, keys)
    spread = seed_term + item_t2 * _covariance_of_means(residual, residual, keys)
    root = np.sqrt(slope**2 + curvature * spread)
    low, high = value - (slope + root) / curvature, value - (slope - root) / curvature
    return Retention(value, float(low), float(high), (by_seed / gap).tolist())


def _covariance_of_means(first: np.ndarray, second: np.ndarray, keys: Sequence[str]) -> float:
    strata = [np.asarray(keys) == key for key in sorted(set(keys))]
    return float(sum(np.cov(first[at], second[at])[0, 1] / at.sum() for at in strata) / len(strata) ** 2)
