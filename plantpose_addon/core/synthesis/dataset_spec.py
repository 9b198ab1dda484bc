"""All that decides a dataset's scenes, besides its categories. Not how many there are."""

from typing import Annotated, Literal

from msgspec import Meta

from ..geometry.camera import Camera
from ..settings import Settings
from .recipe import Recipe

EngineName = Literal["cycles", "blenderproc"]


class DatasetSpec(Settings, frozen=True):
    recipe: Recipe
    camera: Camera
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    views: Annotated[int, Meta(ge=1, le=1000)] = 3
    crops: bool = False
    engine: EngineName = "cycles"
