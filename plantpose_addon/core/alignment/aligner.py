"""Aligning a category to a scan from any starting pose: rigidly, scaled, or with its lattice."""

from collections import deque
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.spatial.transform import Rotation

from ..arrays import Array
from ..errors import PlantPoseError
from ..geometry import icp
from ..geometry.mesh import Mesh
from ..geometry.pointcloud import (
    MIN_POINTS,
    main_clusters,
    orient_normals,
    reorder_by_density,
    sample_surface,
    scan_cloud,
)
from ..geometry.surface_samples import distances
from ..geometry.transforms import (
    from_Rt,
    invert,
    principal_axes,
    rotation_about,
    transform,
    umeyama,
)
from ..geometry.units import METRES_PER_UNIT
from ..shape.canonical_frame import is_elongated
from ..shape.category import Category
from ..shape.fitting import PINNED, FitState, PriorSigmas
from ..shape.symmetry import rotation_error
from ..threads import one_thread
from .nonrigid_icp import MODES, SITES, IcpStage, TemplateFit, expected, template_of

Mode = Literal["rigid", "scale", "axes", "lattice"]
Verdict = Literal["good", "ambiguous", "poor"]

_APART = np.radians(35)
_SIZES = (0.5, 2.0)
# A file's unit is the one that makes the scan this many times as long as the category.
_PLAUSIBLE = (0.55, 1.7)
_CANDIDATES = 4
_TRIAL = IcpStage(250, 20, 0.011, 100, PriorSigmas(size=0.15))
_PLAYOFF = replace(_TRIAL, points=700, tolerance=0.009)
_FINISH: dict[str, list[IcpStage]] = {
    mode: [IcpStage(400, 0, 0.03, 1e4, freedom)] * 6 + [IcpStage(1000, 0, 0.02, 1e4, freedom)] * 3
    for mode, freedom in (
        ("rigid", PriorSigmas()),
        ("scale", PriorSigmas(size=0.5)),
        ("axes", PriorSigmas(size=0.5, axes=0.5)),
    )
}
_FINISH["lattice"] = [
    *[IcpStage(900, 60, 0.012, 2000, PriorSigmas(size=0.1))] * 5,
    *[IcpStage(1500, MODES, 0.008, 10000, PriorSigmas(size=0.1))] * 5,
    *[IcpStage(SITES, MODES, 0.005, 30000, PriorSigmas(size=0.1))] * 4,
]
# Shares of the fruit's length, for the trial fit with its few modes.
_POOR_GAP, _COVERED = 0.025, 0.04


@dataclass(frozen=True, eq=False)
class Alignment:
    """A scan times `metres_per_unit` lies on `category.instance(offsets, scale)`, moved by `T`.

    The mean distances are in metres. `T` is `T_scan_fruit`.
    """

    category: Category
    mode: Mode
    metres_per_unit: float
    size_is_known: bool
    T: Array
    scale: Array
    offsets: Array
    scan_to_mesh: float
    mesh_to_scan: float
    verdict: Verdict
    reason: str

    def shape(self) -> Mesh:
        return self.category.instance(self.offsets, self.scale)

    def fitted(self) -> Mesh:
        """The fitted base mesh in the scan file's frame and units."""
        return self.shape().moved(self.T).scaled(1 / self.metres_per_unit)

    def in_fruit_frame(self, scan: Mesh) -> Mesh:
        return scan.scaled(self.metres_per_unit).moved(invert(self.T))

    def summary(self) -> str:
        gaps = f"{self.scan_to_mesh * 1000:.2f} mm from the scan to the mesh"
        gaps += f", {self.mesh_to_scan * 1000:.2f} mm back"
        return " ".join(filter(None, [f"{self.verdict.capitalize()} fit: {gaps}.", self.reason]))


class Aligner:
    """`candidates` are the distinct ways in which the category lies on the scan, the best first.

    `metres_per_unit` None guesses the unit. If none is plausible, the scan gets the usual size.
    """

    @one_thread
    def __init__(
        self,
        scan: Mesh,
        category: Category,
        metres_per_unit: float | None = None,
        length: float | None = None,
    ) -> None:
        self.category, self.template = category, template_of(category)
        cloud = scan_cloud(scan, SITES + 500)
        cloud = orient_normals(
            cloud[main_clusters(cloud.points, 0.03)], together=len(scan.faces) > 0
        )
        spans = np.ptp(cloud.points @ principal_axes(cloud.points).T, axis=0)
        if len(cloud) < MIN_POINTS or spans[2] <= 1e-3 * spans[0]:
            raise PlantPoseError("The scan is flat, or has too few points that belong together.")
        self._rest = self.template.surface(self.template.at_rest(np.eye(4)), 600)
        share = spans[0] / self._rest.length()
        units = [METRES_PER_UNIT[name] for name in ("m", "cm", "mm")]
        guess = next((u for u in units if _PLAUSIBLE[0] < u * share < _PLAUSIBLE[1]), None)
        known = length / spans[0] if length else metres_per_unit or guess
        self.size_is_known, self.metres_per_unit = known is not None, float(known or 1 / share)
        self._size = float(np.clip(share * self.metres_per_unit, *_SIZES))
        if self.size_is_known and np.linalg.norm(cloud.normals.mean(axis=0)) > 0.3:
            # One view may show only a part of the length.
            self._size = max(self._size, min(1.0, 1.5 * self._size))
        self.cloud = reorder_by_density(cloud, 0.05 * spans[0]).scaled(self.metres_per_unit)
        self.candidates: list[TemplateFit] = []

    @one_thread
    def search(self) -> None:
        """Settle many starts rigidly, then let the best few bend, which tells the ends apart."""
        points, length = self.cloud.points / self._size, self.category.length
        poses, gaps = icp.multistart_icp(
            points[:120],
            self._rest,
            self._starts(points),
            length * np.geomspace(0.2, 0.04, 7),
            self.template.spacing(len(self._rest)),
        )
        poses = np.linalg.inv(poses[np.argsort(np.log1p((gaps / 0.02 / length) ** 2).sum(1))])
        poses[:, :3, 3] *= self._size
        trials = [
            self._trial(self.template.at_rest(poses[index], self._size), 4)
            for index in icp.distinct_poses(poses, self._apart, _CANDIDATES)
        ]
        trials.sort(key=lambda fit: fit.cost)
        best = self._trial(trials[0].state, 3)
        # Rigid ICP can slide the right end's start astray, so the best pose is tried reversed too.
        turned = self.template.at_rest(best.state.T @ self.template.flip, best.state.scale[0])
        trials[:2] = [best, self._trial(turned, 7), *(self._trial(f.state, 3) for f in trials[1:2])]
        trials.sort(key=lambda fit: fit.cost)
        kept = icp.distinct_poses(np.array([f.state.T for f in trials]), self._apart, _CANDIDATES)
        self.candidates = trials = [trials[index] for index in kept]
        if len(trials) > 1 and trials[1].cost < 1.7 * trials[0].cost:
            # A stem is only a few of the trial's points, so a close call is made on more.
            playoff = [self._trial(fit.state, 5, _PLAYOFF) for fit in trials[:2]]
            trials[:2] = sorted(playoff, key=lambda fit: fit.cost)

    def start_at(self, T_scan_fruit: Array, size: float = 1.0) -> None:
        """In place of the search: from a pose, whose translation is in metres."""
        self.candidates = [self._trial(self.template.at_rest(T_scan_fruit, size), 8)]

    def with_category(self, category: Category, found: Alignment) -> "Aligner":
        """An aligner for the same scan and another lattice, which starts from a pose found."""
        other = copy(self)
        other.category, other.template = category, template_of(category)
        other.start_at(found.T, float(found.scale.mean()))
        return other

    def start_from_pairs(self, on_base: Array, on_scan: Array) -> None:
        """In place of the search: from points (N, 3) of the base mesh and of the scan's file."""
        spreads = (
            np.linalg.svd(on_base - on_base[:1], compute_uv=False) if len(on_base) > 2 else [0, 0]
        )
        if spreads[1] < 0.02 * self.category.length:
            raise PlantPoseError("Pick at least three pairs of points that are not on one line.")
        self.start_at(umeyama(on_base * self._size, on_scan * self.metres_per_unit), self._size)

    def steps(self, mode: Mode, candidate: int = 0) -> Iterator[Alignment]:
        """The fit after each round. The last is the result."""
        if not self.candidates:
            self.search()
        trial = self.candidates[candidate]
        state, (verdict, reason) = trial.state, self._judge(candidate)
        if mode == "rigid":
            state = replace(state, scale=np.ones(3))
        for round in _FINISH[mode]:
            fit = self._unfolded_step(state, round)
            state = fit.state
            yield Alignment(
                self.category,
                mode,
                self.metres_per_unit,
                self.size_is_known,
                state.T,
                np.ones(3) if mode == "rigid" else state.scale.clip(*_SIZES),
                self.template.offsets(state),
                float(fit.to_mesh.mean()),
                float(fit.to_scan.mean()),
                *(self._misfit(fit, 2) or (verdict, reason)),
            )

    def finish(self, mode: Mode = "lattice", candidate: int = 0) -> Alignment:
        return deque(self.steps(mode, candidate), 1)[0]

    def measured(self, alignment: Alignment) -> Alignment:
        """An alignment that may have been moved by hand, with its distances as they are now."""
        mesh = alignment.shape().moved(alignment.T)
        surface = sample_surface(mesh, SITES, np.random.default_rng(0))
        radius = self.template.spacing(SITES)
        to_mesh = distances(self.cloud.points, surface, radius)
        to_scan = distances(surface.points[expected(surface, self.cloud)], self.cloud, radius)
        fit = TemplateFit(FitState(alignment.T, alignment.scale, np.zeros(0)), 0, to_mesh, to_scan)
        verdict, reason = self._misfit(fit, 2) or (alignment.verdict, alignment.reason)
        gaps: dict[str, Any] = {
            "scan_to_mesh": float(to_mesh.mean()),
            "mesh_to_scan": float(to_scan.mean()),
        }
        return replace(alignment, verdict=verdict, reason=reason, **gaps)

    def residuals(self, fitted: Mesh) -> Array:
        """The distance in metres to the scan from each vertex of a mesh in the scan's units."""
        points = fitted.vertices * self.metres_per_unit
        return distances(points, self.cloud, self.template.spacing(len(self.cloud)))

    @one_thread
    def _unfolded_step(self, state: FitState, round: IcpStage) -> TemplateFit:
        """A round that would turn the mesh inside out is taken again with a stiffer lattice."""
        for stiffer in (1, 3, 10):
            modes = max(round.freedom.modes / stiffer, PINNED)
            stiff = replace(round, freedom=replace(round.freedom, modes=modes))
            fit = self.template.step(state, self.cloud, stiff)
            if not round.modes or not len(
                self.category.space.folded(self.template.offsets(fit.state))
            ):
                break
        return fit

    @one_thread
    def _trial(self, state: FitState, rounds: int, round: IcpStage = _TRIAL) -> TemplateFit:
        for _ in range(rounds):
            fit = self.template.step(state, self.cloud, round)
            state = fit.state
        return fit

    def _apart(self, T_a: Array, T_b: Array) -> bool:
        return bool(rotation_error(self.category, T_a, T_b) > _APART)

    def _starts(self, points: Array) -> Array:
        """Poses `T_fruit_scan` that put the scan's main axes on the category's, in every way."""
        if is_elongated(self.category.mesh.extent):
            rolls = [rotation_about([roll, 0, 0]) for roll in np.arange(8) * np.pi / 4]
            turns = np.array([R @ np.diag([s, s, 1]) for R in rolls for s in (1, -1)])
        else:
            groups = (Rotation.create_group(name).as_matrix() for name in ("O", "I"))
            turns = np.concatenate(list(groups))
        T_scan_axes, T_fruit_axes = (
            from_Rt(principal_axes(p).T, p.mean(axis=0)) for p in (points, self._rest.points)
        )
        # The middle of a one-sided scan lies in front of the fruit's.
        behind = self.cloud.normals.mean(axis=0) * self.category.mesh.extent.min() / 2
        T_scan_axes[:3, 3] = transform(T_scan_axes, np.zeros(3)) - behind
        return np.array([T_fruit_axes @ from_Rt(R) @ invert(T_scan_axes) for R in turns])

    def _misfit(self, fit: TemplateFit, lenience: float) -> tuple[Verdict, str] | None:
        length, scale = self.category.length * fit.state.scale.mean(), fit.state.scale
        if scale.min() < _SIZES[0] or scale.max() > _SIZES[1]:
            return "poor", "The scan is under half or over twice the size. Check its units."
        if fit.to_mesh.mean() > lenience * _POOR_GAP * length:
            return "poor", f"The scan is not shaped like the {self.category.name}."
        if np.mean(fit.to_scan > lenience * _COVERED * length) > 0.2:
            return "poor", f"Much of the {self.category.name} has no match in the scan."
        return None

    def _judge(self, candidate: int) -> tuple[Verdict, str]:
        fit = self.candidates[candidate]
        if misfit := self._misfit(fit, 1):
            return misfit
        for other in self.candidates[:2]:
            if other is not fit and other.cost < 1.1 * fit.cost + 1:
                turn = np.degrees(rotation_error(self.category, fit.state.T, other.state.T))
                how = "better" if other.cost < fit.cost else "nearly as well"
                return "ambiguous", f"A pose {turn:.0f}° away fits {how}."
        return "good", ""
