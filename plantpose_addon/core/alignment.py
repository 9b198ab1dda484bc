"""Bringing a scan into a base mesh's frame by rigid ICP, as the paper's evaluation does."""

import numpy as np
from scipy.spatial import KDTree

from .arrays import Array
from .mesh import Mesh
from .rigid import compose, invert, principal_axes, rotation_about, transform, umeyama

_SAMPLES = 3000


def align_rigid(scan: Mesh, base: Mesh) -> Array:
    """`T_base_scan` for a whole scan in the base mesh's units, from any starting pose."""
    rng = np.random.default_rng(0)
    source, target = scan.sample(_SAMPLES, rng), base.sample(_SAMPLES, rng)
    T_scan_axes, T_base_axes = (
        compose(principal_axes(p).T, p.mean(axis=0)) for p in (source, target)
    )
    starts = [
        T_base_axes
        @ compose(rotation_about([roll, 0, 0]) @ rotation_about([0, 0, flip]))
        @ invert(T_scan_axes)
        for flip in (0, np.pi)
        for roll in np.arange(4) * np.pi / 2
    ]
    best = min((_icp(source[:800], target[:800], T, 20) for T in starts), key=lambda fit: fit[1])
    return _icp(source, target, best[0], 40)[0]


def chamfer(a: Mesh, b: Mesh, samples: int = 5000) -> float:
    """The mean distance from each surface to the other, averaged over both directions."""
    rng = np.random.default_rng(0)
    p, q = a.sample(samples, rng), b.sample(samples, rng)
    return float(KDTree(p).query(q)[0].mean() + KDTree(q).query(p)[0].mean()) / 2


def _icp(source: Array, target: Array, T: Array, rounds: int) -> tuple[Array, float]:
    """Pairs go both ways, so that a stem with no partner still pulls."""
    source_tree, target_tree = KDTree(source), KDTree(target)
    for _ in range(rounds):
        ahead, to_target = target_tree.query(transform(T, source))
        back, to_source = source_tree.query(transform(invert(T), target))
        T = umeyama(np.vstack([source, source[to_source]]), np.vstack([target[to_target], target]))
    return T, float(np.mean(ahead**2) + np.mean(back**2))
