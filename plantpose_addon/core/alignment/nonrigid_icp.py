"""A category's surface, fitted to a scan: pairs go both ways, so that a bare stem still pulls."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array
from ..geometry.pointcloud import BarycentricPoints, PointCloud, point_to_disc
from ..geometry.transforms import unit
from ..shape.category import Category
from ..shape.fitting import FitState, PriorSigmas
from ..shape.prior import ShapePrior
from ..shape.symmetry import end_for_end

SITES = 3000
MODES = 240


@dataclass(frozen=True)
class IcpStage:
    """`tolerance` is a share of the length. The points count as `worth` independent ones."""

    points: int
    modes: int
    tolerance: float
    worth: float
    freedom: PriorSigmas


@dataclass(frozen=True, eq=False)
class TemplateFit:
    """`to_mesh` are the scan's distances to the mesh, and `to_scan` those the other way round."""

    state: FitState
    cost: float
    to_mesh: Array
    to_scan: Array


class Template:
    """A third of its sites are spread by face, not by area, so that fine parts get a share."""

    def __init__(self, category: Category) -> None:
        self.category, self.prior = category, ShapePrior(category, MODES)
        self.modes = self.prior.modes[::-1]
        mesh, rng = category.mesh, np.random.default_rng(0)
        self._sites = BarycentricPoints.sample(mesh, SITES, rng)
        triangles = self._sites.triangles
        triangles[::3] = rng.choice(mesh.faces, len(triangles[::3]))
        basis = np.einsum("nc,nck->nk", self._sites.weights, category.space.basis[triangles])
        self._site_modes = self.prior.modes_at(basis)[..., ::-1].copy()
        self.flip = end_for_end(category)
        self._area = float(np.linalg.norm(mesh.face_vectors(), axis=1).sum())

    def at_rest(self, T: Array, size: float = 1.0) -> FitState:
        return FitState(T, np.full(3, size), np.zeros(0))

    def offsets(self, state: FitState) -> Array:
        """A state with no weights is the base mesh itself, even if the category has a mean."""
        if not len(state.weights):
            return np.zeros_like(self.prior.mean)
        return self.prior.mean + np.tensordot(state.weights, self.modes[: len(state.weights)], 1)

    def surface(self, state: FitState, count: int) -> PointCloud:
        """In the fruit's own frame."""
        vertices = self.category.space.deform(self.offsets(state)) * state.scale
        return self._sites[:count].on(vertices)

    def spacing(self, count: int) -> float:
        return float(np.sqrt(self._area / count))

    def step(self, state: FitState, scan: PointCloud, round: IcpStage) -> TemplateFit:
        """One round. The figures are those of the state that it began with."""
        weights = np.zeros(min(round.modes, len(self.modes)))
        weights[: len(state.weights)] = state.weights[: len(weights)]
        state, scan = FitState(state.T, state.scale, weights), scan[: round.points]
        local = self.surface(state, round.points)
        mesh, tolerance = local.moved(state.T), round.tolerance * self.category.length
        shown = np.flatnonzero(expected(mesh, scan))[: round.points * 2 // 3]
        mesh_keys, scan_keys = mesh.keys(2 * tolerance), scan.keys(2 * tolerance)
        sites = np.concatenate([KDTree(mesh_keys).query(scan_keys)[1], shown])
        marks = np.concatenate([np.arange(len(scan)), KDTree(scan_keys).query(mesh_keys[shown])[1]])
        normals = np.concatenate(
            [mesh.normals[sites[: len(scan)]], scan.normals[marks[len(scan) :]]]
        )
        spacing = self.spacing(len(scan)) * state.scale.mean()
        gaps = point_to_disc(scan.points[marks] - mesh.points[sites], normals, spacing)
        distances = np.linalg.norm(gaps, axis=1)
        each = round.worth / len(sites)
        trust = np.sqrt(each / (1 + (distances / tolerance) ** 2)) / tolerance
        rows = np.where(distances[:, None] > 1e-12, unit(gaps), normals) * trust[:, None]
        J = state.jacobian(
            rows[:, None], local.points[sites], self._site_modes[sites, :, : len(weights)]
        )
        change, _, cost = round.freedom.solve(state, J, distances * trust)
        cost += each * np.log1p((distances / tolerance) ** 2).sum()
        return TemplateFit(
            state.stepped(change), cost, distances[: len(scan)], distances[len(scan) :]
        )


@lru_cache(maxsize=8)
def template_of(category: Category) -> Template:
    return Template(category)


def expected(mesh: PointCloud, scan: PointCloud) -> Array:
    """The sites that face a way in which the scan has any surface."""
    mean = scan.normals.mean(axis=0)
    lopsided = float(np.linalg.norm(mean))
    # The normals on a cap of a sphere that ends at the cosine c have a mean of (1 + c) / 2.
    edge = min(0.55, 2.6 * lopsided - 1) if lopsided > 0.08 else -2
    shown = mesh.normals @ unit(mean) > edge
    return shown if shown.any() else ~shown
