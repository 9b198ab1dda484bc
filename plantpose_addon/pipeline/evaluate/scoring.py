"""Scoring methods against the truth, one frame at a time."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from ...core.alignment.aligner import Aligner
from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.estimation import metric_scale
from ...core.estimation.estimate import Estimate
from ...core.evaluation import metrics
from ...core.geometry.camera import Camera
from ...core.geometry.mesh import Mesh
from ...core.geometry.surface_samples import SurfaceSamples
from ...core.geometry.transforms import from_Rt, invert, transform
from ...core.shape.category import Category
from ...core.shape.symmetry import Symmetry
from ...formats.ground_truth.truth import GroundTruth, GroundTruthFrame, ObjectModel
from ...formats.imaging.photos import Photo
from ...formats.results.method_results import Guess, MethodResults
from ...formats.results.review import TRUTH, Item, Row, Shape

# As in BOP, an object that shows less is neither missed nor falsely found.
MIN_VISIBLE = 0.1
_REACH_WITHOUT_MESH = 0.2


@dataclass(eq=False)
class ScoredMethod:
    """Its guesses by frame, the kind of object that each label means, and what was left out."""

    name: str
    guesses: dict[int, list[Guess]]
    kinds: dict[int | str, str | None]
    by_instance: bool
    notes: list[str]
    refine: bool = False
    skipped: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True, eq=False)
class _Said:
    """A guess with the mesh that it stands for. `source` is that mesh's category or true object."""

    source: Category | ObjectModel
    mesh: Mesh | None
    shape: Shape
    T: Array
    guess: Guess


class Scorer:
    """`objects` names the category of true objects whose own names do not."""

    def __init__(self, truth: GroundTruth, objects: Mapping[int, str]) -> None:
        self.truth, self._objects = truth, objects
        self._things = {p.thing.number: p.thing for frame in truth.frames for p in frame.objects}
        # Numbered before any frame is scored, so that processes which share the frames agree.
        self.categories = list(
            dict.fromkeys(t.category for t in self._things.values() if t.category)
        )
        self._kinds = {thing.kind: thing for thing in self._things.values()}
        self._proxy, self._fruit_frame = cache(_proxy), cache(_fruit_frame)
        # Neighbouring frames show the same objects.
        self._mesh, self._solid = lru_cache(256)(ObjectModel.mesh), lru_cache(256)(self._new_solid)

    def method(self, results: MethodResults) -> ScoredMethod:
        guesses: dict[int, list[Guess]] = {}
        strays = []
        for image, found in results.images.items():
            index = self.truth.find(image)
            if index is None and len(results.images) == len(self.truth.frames) == 1:
                index = 0 if isinstance(image, Path) else None
            if index is None:
                strays.append(image)
            else:
                guesses.setdefault(index, []).extend(found)
        if strays and not guesses:
            raise PlantPoseError(
                f"No image of {results.name} is among the true frames: its first is {strays[0]}, "
                f"and theirs is {self.truth.frames[0].shot.name}."
            )
        notes = [f"{len(strays)} of its images have no ground truth and are not scored."] * bool(
            strays
        )
        if absent := len(self.truth.frames) - len(guesses):
            notes.append(f"It has nothing for {absent} frames, whose objects count as missed.")
        labels = {guess.label for found in guesses.values() for guess in found} | set(
            results.categories
        )
        # Each fruit of our datasets has a number of its own, but our CSV numbers the categories.
        by_instance = all(thing.path for thing in self._things.values() if thing.category) or all(
            any(p.thing.number == guess.label for p in self.truth.frames[index].objects)
            for index, found in guesses.items()
            for guess in found
        )
        kinds = {label: self._kind(label, by_instance) for label in labels}
        if labels and self._kinds and not any(kinds.values()):
            raise PlantPoseError(
                f"{results.name} finds {_listed(labels)}, "
                f"but the truth has {_listed(self._kinds)}. "
                "Say which true object is which fruit.",
                parameters=["objects"],
            )
        if not labels:
            kinds = {kind: kind for kind in self._kinds}
        if others := set(self._kinds) - set(kinds.values()):
            notes.append(f"It never names {_listed(others)}, so those objects are not scored.")
        said = (g.estimate.category for found in guesses.values() for g in found if g.estimate)
        self.categories = list(dict.fromkeys([*self.categories, *said]))
        return ScoredMethod(results.name, guesses, kinds, by_instance, notes)

    def score(self, index: int, methods: list[ScoredMethod]) -> tuple[list[Item], list[Row]]:
        frame = self.truth.frames[index]
        meshes = [self._mesh(placed.thing) for placed in frame.objects]
        items = [
            Item(TRUTH, p.thing.kind, self._shape_of(p.thing), p.T_camera_model.tolist())
            for p in frame.objects
        ]
        photo = frame.shot.open() if frame.shot.depth and any(m.refine for m in methods) else None
        rows = []
        for number, method in enumerate(methods):
            guesses = method.guesses.get(index, [])
            for kind in dict.fromkeys([*sorted(filter(None, method.kinds.values())), None]):
                said = [
                    self._said(g, kind, method, photo)
                    for g in guesses
                    if method.kinds[g.label] == kind
                ]
                true = [k for k, placed in enumerate(frame.objects) if placed.thing.kind == kind]
                for item, row in self._compare(
                    frame, meshes, true, said, Row(index, number, "", "", {})
                ):
                    items += [item] if item else []
                    rows += [row] if row else []
        return items, rows

    def _compare(
        self,
        frame: GroundTruthFrame,
        meshes: list[Mesh | None],
        true: list[int],
        said: list[_Said],
        blank: Row,
    ) -> list[tuple[Item | None, Row | None]]:
        if not true and not said:
            return []
        boxes = [mesh.bounds if mesh else None for mesh in (meshes[k] for k in true)]
        partners = metrics.match(
            np.reshape(
                [
                    _centre(b, frame.objects[k].T_camera_model)
                    for k, b in zip(true, boxes, strict=True)
                ],
                (-1, 3),
            ),
            np.array(
                [_REACH_WITHOUT_MESH if b is None else np.linalg.norm(b[1] - b[0]) for b in boxes]
            ),
            np.reshape([_centre(s.mesh.bounds if s.mesh else None, s.T) for s in said], (-1, 3)),
            [s.guess.score for s in said],
        )
        camera = frame.shot.lens.camera if frame.shot.lens else None
        results: list[tuple[Item | None, Row | None]] = []

        def row(k: int, outcome: str, errors: dict[str, float]) -> Row | None:
            placed = frame.objects[k]
            if placed.visible is not None and placed.visible < MIN_VISIBLE:
                return None
            distance = 1000 * float(np.linalg.norm(placed.T_camera_model[:3, 3]))
            facts = placed.thing.ripeness, placed.visible, distance, meshes[k] is not None
            return Row(blank.frame, blank.method, outcome, placed.thing.kind, errors, *facts)

        for one, partner in zip(said, partners, strict=True):
            item = Item(
                blank.method, str(one.guess.label), one.shape, one.T.tolist(), one.guess.score
            )
            if before := one.guess.estimate and one.guess.estimate.unrefined:
                shape = self._shape(before.category, before.offsets, before.scale)
                item.before = Item(blank.method, item.label, shape, before.T_camera_fruit.tolist())
            if partner is None:
                results.append((item, Row(blank.frame, blank.method, "false", item.label, {})))
                continue
            item.truth = k = true[partner]
            item.errors, T_true = self._errors(frame, k, meshes[k], one, camera)
            item.T_true = T_true.tolist()
            results.append((item, row(k, "matched", item.errors)))
        return results + [
            (None, row(k, "missed", {})) for n, k in enumerate(true) if n not in partners
        ]

    def _errors(
        self, frame: GroundTruthFrame, k: int, mesh: Mesh | None, said: _Said, camera: Camera | None
    ) -> tuple[dict[str, float], Array]:
        thing, T_true = frame.objects[k].thing, frame.objects[k].T_camera_model
        symmetry = thing.symmetry
        if isinstance(said.source, Category) and thing.category is None:
            T_model_fruit = self._fruit_frame(thing, said.source)
            mesh, T_true = mesh and mesh.moved(invert(T_model_fruit)), T_true @ T_model_fruit
            symmetry = Symmetry.of(said.source)
        true = self._solid(mesh, _owner(thing)) if mesh else None
        other = self._solid(said.mesh, _owner(said.source)) if said.mesh else None
        return metrics.errors(true, T_true, other, said.T, symmetry, camera)

    def _new_solid(self, mesh: Mesh, owner: Category | ObjectModel) -> metrics.SampledMesh:
        return metrics.SampledMesh(mesh.vertices, self._proxy(owner))

    def _kind(self, label: int | str, by_instance: bool) -> str | None:
        if isinstance(label, int) and not by_instance:
            names = self.truth.categories
            return names[label - 1] if 0 < label <= len(names) else None
        if (number := _number(label)) is not None:
            return self._things[number].kind if number in self._things else None
        for number, name in self._objects.items():
            if name == label and number in self._things:
                return self._things[number].kind
        named = [kind for kind in self._kinds if _words(str(label)) <= _words(kind)]
        return str(label) if label in self._kinds else named[0] if len(named) == 1 else None

    def _said(
        self, guess: Guess, kind: str | None, method: ScoredMethod, photo: Photo | None
    ) -> _Said:
        estimate, T, number = guess.estimate, guess.T_camera_model, _number(guess.label)
        source: Category | ObjectModel
        mesh: Mesh | None
        if estimate:
            source, mesh = estimate.category, estimate.shape()
            shape = self._shape(source, estimate.offsets, estimate.scale)
        else:
            thing = self._kinds.get(kind or "", ObjectModel(0, ""))
            if number in self._things and method.by_instance:
                source = thing = self._things[number]
            else:
                source = thing.category or thing
            mesh = self._mesh(source) if isinstance(source, ObjectModel) else source.mesh
            shape = (
                self._shape_of(source) if isinstance(source, ObjectModel) else self._shape(source)
            )
        if guess.of_box and mesh:
            T = T @ from_Rt(t=-mesh.bounds.mean(axis=0))
        said = _Said(source, mesh, shape, T, guess)
        return _refined(said, photo, method) if method.refine else said

    def _shape_of(self, thing: ObjectModel) -> Shape:
        if thing.path:
            return Shape(str(thing.path.absolute()), scale=(thing.metres_per_unit,) * 3)
        return self._shape(thing.category, thing.offsets) if thing.category else Shape()

    def _shape(
        self, category: Category, offsets: Array | None = None, scale: Array | None = None
    ) -> Shape:
        packed = None if offsets is None else offsets.astype("<f4").tobytes()
        sizes = (1.0, 1.0, 1.0) if scale is None else tuple(scale.tolist())
        return Shape(None, self.categories.index(category), packed, sizes)


def _refined(said: _Said, photo: Photo | None, method: ScoredMethod) -> _Said:
    """The fruit-picking paper's refinement, for any method's guess."""
    if photo is None or photo.depth is None or said.mesh is None:
        method.skipped["there is no depth or no mesh"] += 1
        return said
    try:
        factor = metric_scale.from_depth(said.mesh.moved(said.T), photo.camera, photo.depth)
    except metric_scale.UnusableEvidence:
        method.skipped["the depth is unusable"] += 1
        return said
    shape = Shape(
        said.shape.path,
        said.shape.category,
        said.shape.offsets,
        tuple(np.multiply(said.shape.scale, factor).tolist()),
    )
    T = from_Rt(said.T[:3, :3], said.T[:3, 3] * factor)
    estimate: Estimate | None = said.guess.estimate and said.guess.estimate.rescaled_along_ray(
        factor, "depth"
    )
    return _Said(
        said.source, said.mesh.scaled(factor), shape, T, replace(said.guess, estimate=estimate)
    )


def _owner(source: Category | ObjectModel) -> Category | ObjectModel:
    """All of a category's instances share one proxy."""
    return (
        source.category
        if isinstance(source, ObjectModel) and source.category and not source.path
        else source
    )


def _proxy(source: Category | ObjectModel) -> SurfaceSamples:
    mesh = source.mesh() if isinstance(source, ObjectModel) else source.mesh
    assert mesh is not None
    return SurfaceSamples(mesh)


def _fruit_frame(thing: ObjectModel, category: Category) -> Array:
    """`T_model_fruit`, by rigid ICP between the scan and the base mesh, as in the paper."""
    if (mesh := thing.mesh()) is None:
        raise PlantPoseError(
            f"The truth has no model of {thing.kind} to align the {category.name} to."
        )
    return Aligner(mesh, category, 1.0).finish("rigid").T


def _centre(bounds: Array | None, T: Array) -> Array:
    return T[:3, 3] if bounds is None else transform(T, bounds.mean(axis=0))


def _number(label: int | str) -> int | None:
    found = re.fullmatch(r"(?:.*obj_)?(\d+)", str(label))
    return int(found[1]) if found else None


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", name.casefold())) or {name}


def _listed(names: Iterable[object]) -> str:
    texts = sorted(map(str, names))
    return ", ".join(texts[:8]) + (" and more" if len(texts) > 8 else "")
