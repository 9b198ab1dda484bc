"""A closer look at a reviewed scene: the object in focus, and figures of chosen frames."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ... import presets
from ...core.arrays import Array
from ...core.geometry.mesh import Mesh
from ...formats.imaging.photos import Photo
from ...formats.results.review import Review
from ...formats.results.rigid_model import shape_if_known
from ...formats.results.scores import TRUTH, ScoredEstimate
from .frame import Frame, Layers
from .review import load_frame
from .reviewed import Reviewed, reviewed_in

if TYPE_CHECKING:
    from .figure import FigureStyle

# In metres, for orbiting an object that has no mesh.
_LENGTH_WITHOUT_MESH = 0.2


@dataclass(frozen=True, eq=False)
class Focus:
    """The object that the user is looking at, with its photo and its mesh in its own frame."""

    photo: Photo
    scored: ScoredEstimate
    mesh: Mesh | None

    @classmethod
    def on(cls, frame: Frame, index: int) -> "Focus":
        scored = frame.estimates[index]
        return cls(frame.photo, scored, shape_if_known(scored.estimate))

    @property
    def world_position(self) -> Array:
        """Where the object is (3,) in the Blender scene."""
        from ...scene.viewport import viewer

        return viewer.in_world(self.scored.estimate.T_camera_fruit[:3, 3].tolist())

    @property
    def length(self) -> float:
        """Its longest side, in metres."""
        return _LENGTH_WITHOUT_MESH if self.mesh is None else self.mesh.extent.max()

    def network_maps(self, model: Path | str | None) -> Array | None:
        """What a model predicts at the object. The default is the shipped one for its label."""
        from .network_maps import network_maps

        if self.mesh is None:
            return None
        if model is None and self.scored.label in presets.MODELS:
            model = self.scored.label
        posed = self.mesh.moved(self.scored.estimate.T_camera_fruit)
        return network_maps(model, self.photo, posed, self.scored.label)


def export_figure(
    scene: Any,
    chosen: list[tuple[int, int | None]],
    path: Path,
    *,
    layers: Layers,
    style: "FigureStyle",
    view: Any,
    with_maps: bool,
    model: Path | str | None,
) -> tuple[int, int]:
    """Save a figure of a scene's frames, and return its width and height in pixels.

    Each of `chosen` is a frame's index with that of one estimate, or with None for all. `view` is
    the viewport's 3D region. `with_maps` adds what `model` predicts for each pixel.
    """
    from ...scene.viewport import viewer
    from .figure import FigureRow, save_figure

    reviewed = reviewed_in(scene)
    rows = []
    for index, item in chosen:
        frame = load_frame(scene, reviewed, index, layers)
        items = _figure_items(reviewed, index, frame, item)
        predicted = [each for each in items if frame.estimates[each].method != TRUTH]
        maps = None
        if with_maps and predicted:
            maps = Focus.on(frame, predicted[0]).network_maps(model)
        rows.append(FigureRow(frame, items, maps))
    return save_figure(
        rows,
        path,
        layers=layers,
        style=style,
        font_file=viewer.font_file(),
        R_view_camera=viewer.view_rotation(view),
    )


def _figure_items(reviewed: Reviewed, index: int, frame: Frame, item: int | None) -> list[int]:
    """The indices of one estimate and all that match it, or with None of all that are scored."""

    def subject(place: int) -> int:
        match = frame.estimates[place].match
        return place if match is None else match.truth_index

    places = range(len(frame.estimates))
    if item is not None and item in places:
        return [place for place in places if subject(place) == subject(item)]
    if isinstance(reviewed, Review):
        scored = {row.item for row in reviewed.rows if row.frame == index}
        if None not in scored:
            return [place for place in places if subject(place) in scored]
    return list(places)
