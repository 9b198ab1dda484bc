"""Scans beside predictions: laying one on its fruit, and measuring how far the two are apart."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from ...core.arrays import Array
from ...core.custom_properties import COMPARED, SCORE
from ...core.display.drawing import GREEN
from ...core.display.overlay_mesh import OverlayMesh, loose_triangles
from ...core.errors import PlantPoseError
from ...core.estimation.estimate import Estimate
from ...core.geometry.camera import Camera, normalised_coordinates
from ...core.geometry.icp import multistart_icp
from ...core.geometry.lens import Lens
from ...core.geometry.mesh import Mesh
from ...core.geometry.pnp import solve_pnp
from ...core.geometry.pointcloud import sample_surface, scan_cloud
from ...core.geometry.transforms import from_Rt, invert, rotation_about, rotation_between, unit
from ...core.shape.canonical_frame import metres_per_unit
from ...formats.ground_truth.object_model import ObjectModel
from ...formats.ground_truth.poses import read_pose
from ...formats.imaging.cameras import resized_lens
from ...formats.imaging.frame_files import bop_frames
from ...formats.results.rigid_model import RigidModel, is_deformable, rigid_estimate
from ...formats.results.scores import TRUTH, ScoredEstimate, TruthMatch
from ...formats.ycb_video import read_ycb_meta
from ..align.scan_files import load_scan, open_aligned_scan
from .frame import Frame
from .overlays import surface_distances
from .predicted_frames import distance_warnings

# Where a scan goes in a photo with no fruit, in metres in the camera's frame.
_DEFAULT_POSITION = (0, 0, 0.6)

# A scan with this many faces is decimated, on a grid of this many cells, before it is measured.
_MAX_FACES = 100_000
_GRID_CELLS = 200
# A point cloud is shown as this many triangles, each about this share of its length across.
_SPLAT_COUNT = 8000
_SPLAT_RADIUS = 0.015
_SPLAT_ANGLES = np.radians([0, 120, 240])

_ICP_POINTS = 400
_SURFACE_POINTS = 3000
# ICP's kernel in each iteration, and the radius of a sample's disc, in lengths of the fruit.
_KERNEL_SCALES = np.geomspace(0.3, 0.05, 20)
_DISC_RADIUS = 0.02
# The turns about its axis from which a round fruit's scan starts.
_TURNS = 8
_PNP_POINTS = 200


class _Comparison(Struct):
    """What a scan's object stores.

    Attributes:
        frame: The name of the frame that it lies in.
        length: Its longest side in metres, if that is to settle its fruit's size.
        camera: The camera of its true pose, if the photo's was only assumed.
    """

    frame: str
    length: float | None = None
    camera: Camera | None = None


def align_scan(
    scene: Any,
    frame: Frame,
    fruit: Estimate,
    path: Path,
    *,
    units: str | None,
    length_mm: float | None,
) -> str:
    """Add a scan, moved rigidly to where it fits a prediction best, and say what was done.

    One photo cannot tell size from distance. So a fruit of an assumed size takes the scan's, and a
    scan of an unknown size takes the fruit's.
    """
    from ...scene.cursor import show_progress

    scan = open_aligned_scan(path, fruit.category, units=units, length_mm=length_mm)
    show_progress(0.5)
    alignment = scan.alignment
    mesh = _with_faces(alignment.in_fruit_frame(scan.mesh))
    length = float(alignment.shape().extent.max())
    comparison = _Comparison(frame.name)
    sentences = [f"Aligned {path.name} to the {fruit.category.name}."]
    if not alignment.size_is_known:
        mesh = mesh.scaled(fruit.shape().extent.max() / length)
        sentences.append("Its units are unclear, so it has the prediction's size.")
    elif fruit.size_is_assumed or fruit.size_from == "scan":
        comparison.length = length
        fruit = _at_length(replace(fruit, size_from="category"), length)
        sentences.append("The prediction has taken the scan's length.")
    if alignment.verdict == "poor":
        sentences.append(f"It is a poor match for a {fruit.category.name}. {alignment.reason}")

    T_fruit_scan = _best_fit(mesh, fruit, may_be_reversed=alignment.verdict != "good")
    show_progress(0.8)
    _add(scene, path, mesh, fruit.T_camera_fruit @ T_fruit_scan, comparison)
    return " ".join(sentences)


def place_scan(
    scene: Any,
    frame: Frame | None,
    path: Path,
    *,
    units: str | None,
    length_mm: float | None,
    pose_file: Path | None,
    object_id: int,
    image: str,
) -> str:
    """Add a scan at its true pose, or else beside the best prediction, and say what was done.

    `object_id` and `image` choose among a pose file's entries. A scene from release 0.3.0 has only
    its objects, and so no `frame`.
    """
    mesh = _with_faces(load_scan(path))
    mesh = mesh.scaled(metres_per_unit(mesh, units, length_mm))
    comparison = None if frame is None else _Comparison(frame.name)
    if pose_file is None:
        mesh = mesh.moved(from_Rt(t=-mesh.bounds.mean(axis=0)))
        to_the_right = (mesh.extent.max(), 0, 0)
        _add(scene, path, mesh, from_Rt(t=_best_position(scene) + to_the_right), comparison)
        return f"Added {path.name}. There is no fruit's shape here to align it to."

    T_camera_scan = read_pose(pose_file, object_id, image)
    message = f"Added {path.name} at its true pose."
    if frame is not None and frame.photo.camera_origin != "given":
        comparison = _Comparison(frame.name, camera=_camera_of(pose_file, image, frame))
        message += " The photo has taken that pose's camera."
    _add(scene, path, mesh, T_camera_scan, comparison)
    return message


def show_scans(scene: Any, frame: Frame, *, opacity: float) -> None:
    """Show the scans of this frame, and hide those of the others."""
    from ...scene.viewport import viewer

    for obj, comparison in _scans_in(scene):
        is_elsewhere = comparison.frame != frame.name
        if obj.hide_viewport != is_elsewhere:
            obj.hide_viewport = obj.hide_render = is_elsewhere
        if not is_elsewhere and viewer.has_only_our_paint(obj.data):
            viewer.paint_plain(obj.data, GREEN, opacity)


def with_scans(scene: Any, frame: Frame) -> Frame:
    """A frame of predictions with the scene's scans as its truth, each matched to its fruit."""
    from ...scene.viewport import viewer

    scans = [(obj, each) for obj, each in _scans_in(scene) if each.frame == frame.name]
    if not scans:
        return frame
    for _, comparison in scans:
        if comparison.camera is not None and frame.photo.camera_origin != "given":
            frame = _seen_by(comparison.camera, frame)

    predicted = list(frame.estimates)
    truths: list[ScoredEstimate] = []
    for obj, comparison in scans:
        posed = viewer.mesh_in_camera(obj)
        if not len(posed.faces):
            continue
        if len(posed.faces) >= _MAX_FACES:
            posed = posed.decimated(_GRID_CELLS)
        index = _fruit_under(posed, predicted)
        if index is not None:
            truth_index = len(predicted) + len(truths)
            predicted[index] = _matched(predicted[index], posed, truth_index, comparison.length)
        truths.append(_as_truth(obj.name, posed))

    fruit = [scored.estimate for scored in predicted if is_deformable(scored.estimate)]
    return replace(
        frame,
        estimates=[*predicted, *truths],
        warnings=distance_warnings(fruit, frame.photo),
        scan_count=len(truths),
    )


def _scans_in(scene: Any) -> list[tuple[Any, _Comparison]]:
    return [
        (obj, msgspec.json.decode(obj[COMPARED], type=_Comparison))
        for obj in scene.objects
        if COMPARED in obj and obj.type == "MESH"
    ]


def _add(scene: Any, path: Path, mesh: Mesh, T: Array, comparison: _Comparison | None) -> None:
    from ...scene.viewport import viewer

    obj = viewer.add_overlay(scene, OverlayMesh(f"Scan {path.stem}", mesh, T, GREEN))
    if comparison is not None:
        obj[COMPARED] = msgspec.json.encode(comparison).decode()


def _with_faces(scan: Mesh) -> Mesh:
    """A mesh as it is, or a point cloud as small triangles in its surface."""
    if len(scan.faces):
        return scan
    cloud = scan_cloud(scan, _SPLAT_COUNT)
    across = unit(np.cross(cloud.normals, np.eye(3)[np.abs(cloud.normals).argmin(axis=1)]))
    up = np.cross(cloud.normals, across)
    angles = _SPLAT_ANGLES[:, None]
    spokes = np.cos(angles) * across[:, None] + np.sin(angles) * up[:, None]
    return loose_triangles(cloud.points[:, None] + _SPLAT_RADIUS * scan.extent.max() * spokes)


def _at_length(fruit: Estimate, length: float | None) -> Estimate:
    """A fruit of an assumed size with this longest side, as far away as it then looks."""
    if length is None or not fruit.size_is_assumed:
        return fruit
    return fruit.rescaled_along_ray(length / fruit.shape().extent.max(), "scan")


def _best_fit(scan: Mesh, fruit: Estimate, *, may_be_reversed: bool) -> Array:
    """`T_fruit_scan` (4, 4) for a scan that lies roughly in the frame of the fruit's category."""
    category = fruit.category
    turn_count = _TURNS if category.is_axial else 1
    rotations = [
        rotation_about(2 * np.pi * turn / turn_count * category.axis) for turn in range(turn_count)
    ]
    if may_be_reversed:
        half_turns = [rotation_about(np.pi * axis) for axis in np.eye(3)]
        rotations += [R @ half_turn for R in rotations for half_turn in half_turns]

    rng = np.random.default_rng(0)
    shape = fruit.shape()
    length = shape.extent.max()
    poses, distances = multistart_icp(
        source=sample_surface(scan, _ICP_POINTS, rng).points,
        target=sample_surface(shape, _SURFACE_POINTS, rng),
        starts=np.array([from_Rt(R) for R in rotations]),
        kernel_scales=_KERNEL_SCALES * length,
        disc_radius=_DISC_RADIUS * length,
    )
    return poses[distances.mean(axis=1).argmin()]


def _best_position(scene: Any) -> Array:
    """Where the predicted fruit with the best score is (3,), in the camera's frame."""
    from ...scene.viewport import viewer

    fruit = [obj for obj in scene.objects if SCORE in obj]
    if not fruit:
        return np.array(_DEFAULT_POSITION)
    return viewer.pose_of(max(fruit, key=lambda obj: obj[SCORE]))[:3, 3]


def _camera_of(pose_file: Path, image: str, frame: Frame) -> Camera:
    """The camera that goes with a pose file, at the size of the frame's photo."""
    lens = None
    if pose_file.suffix.lower() == ".mat":
        lens = Lens(read_ycb_meta(pose_file).camera)
    elif pose_file.suffix.lower() == ".json":
        (files,) = bop_frames(pose_file.parent, [int(image)], lens=None).values()
        lens = files.lens
    if lens is None or any(lens.distortion):
        raise PlantPoseError(
            "A true pose fits the photo only through the camera that took it, and this photo's is "
            "assumed. Give the camera, and predict again.",
            parameters=["camera"],
        )
    return resized_lens(lens, *frame.photo.camera.size, photo=frame.name).camera


def _seen_by(camera: Camera, frame: Frame) -> Frame:
    """The frame under another camera, with each fruit where it covers the same pixels."""
    assumed = frame.photo.camera
    estimates = []
    for scored in frame.estimates:
        T = scored.estimate.T_camera_fruit
        vertices = scored.estimate.shape().vertices
        points = vertices[:: 1 + len(vertices) // _PNP_POINTS]
        rays = camera.rays(assumed.project(points @ T[:3, :3].T + T[:3, 3]))
        centre_ray = camera.rays(assumed.project(T[:3, 3]))
        start = from_Rt(
            rotation_between(T[:3, 3], centre_ray) @ T[:3, :3],
            centre_ray * T[2, 3] * camera.fx / assumed.fx,
        )
        T_seen = solve_pnp(points, normalised_coordinates(rays), start)
        moved = replace(scored.estimate, T_camera_fruit=T_seen, unrefined=None)
        estimates.append(replace(scored, estimate=moved))
    photo = replace(frame.photo, lens=Lens(camera), camera_origin="given")
    return replace(frame, photo=photo, estimates=estimates, trails={})


def _fruit_under(scan: Mesh, predicted: list[ScoredEstimate]) -> int | None:
    """The index of the fruit that is nearest to a scan in the photo, if it is near enough."""
    centre = scan.bounds.mean(axis=0)
    directions = [unit(scored.estimate.T_camera_fruit[:3, 3]) for scored in predicted]
    gaps = [np.linalg.norm(np.linalg.norm(centre) * each - centre) for each in directions]
    if not gaps or min(gaps) > scan.extent.max() / 2:
        return None
    return int(np.argmin(gaps))


def _matched(
    scored: ScoredEstimate, scan: Mesh, truth_index: int, length: float | None
) -> ScoredEstimate:
    """A prediction with its distances to a scan in the camera's frame."""
    assert is_deformable(scored.estimate)
    fruit = _at_length(scored.estimate, length)
    mesh = fruit.mesh()
    rng = np.random.default_rng(0)
    to_scan = surface_distances(sample_surface(mesh, _SURFACE_POINTS, rng).points, scan)
    back = surface_distances(sample_surface(scan, _SURFACE_POINTS, rng).points, mesh)
    errors = {
        "chamfer_mm": 1000 * float(to_scan.mean() + back.mean()) / 2,
        "largest_mm": 1000 * float(max(to_scan.max(), back.max())),
    }
    match = TruthMatch(truth_index, fruit.T_camera_fruit, errors)
    return replace(scored, estimate=fruit, match=match)


def _as_truth(name: str, posed: Mesh) -> ScoredEstimate:
    T = from_Rt(t=posed.bounds.mean(axis=0))
    model = ObjectModel(number=0, kind=name, stated_mesh=posed.moved(invert(T)))
    return ScoredEstimate(TRUTH, name, rigid_estimate(RigidModel(name, model), T))
