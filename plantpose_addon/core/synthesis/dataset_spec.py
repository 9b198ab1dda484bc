"""The settings that a dataset is generated from."""

from typing import Annotated, Literal

from msgspec import Meta

from ..geometry.camera import Camera
from ..settings import Settings
from .recipe import Recipe

EngineName = Literal["cycles", "blenderproc"]


class DatasetSpec(Settings, frozen=True):
    """All that decides a dataset's scenes, apart from its categories.

    The number of scenes is not among the settings, so that a dataset can be extended. `views` is
    the number of frames of each scene or, with `crops`, the number of crops of each fruit.
    """

    recipe: Recipe
    camera: Camera
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    views: Annotated[int, Meta(ge=1, le=1000)] = 3
    crops: bool = False
    engine: EngineName = "cycles"
