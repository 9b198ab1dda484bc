"""What a dataset is made of. TOML files, panels and flags all build these same objects.

A pair is a range, from which each scene or view draws evenly.
"""

from typing import Annotated, Literal

from msgspec import Meta

from .camera import Camera
from .settings import Settings, Share

Layout = Literal["table", "bin", "punnet", "bowl", "hanging"]
Surface = Literal["wood", "cloth", "tiles", "print", "plain", "stone"]
Quality = Literal["draft", "standard", "high"]
Engine = Literal["cycles", "blenderproc"]

Count = Annotated[int, Meta(ge=0, le=200)]
Distance = Annotated[float, Meta(ge=20, le=10000)]
Elevation = Annotated[float, Meta(ge=-60, le=90)]
Blur = Annotated[float, Meta(ge=0, le=10)]


class Section(Settings, frozen=True):
    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            match getattr(self, name):
                case (int() | float() as low, int() | float() as high) if low > high:
                    raise ValueError(f"`{name}` must run from low to high, not {low} to {high}")


class FruitRecipe(Section, frozen=True):
    count: tuple[Annotated[int, Meta(ge=1, le=200)], Count] = (1, 1)
    ripeness: tuple[Share, Share] = (0.0, 1.0)
    empty_share: Share = 0.0
    deformation: Annotated[float, Meta(ge=0, le=3)] = 1.0
    correct_pose: bool = True


class DistractorRecipe(Section, frozen=True):
    count: tuple[Count, Count] = (2, 8)
    fruit_coloured: Share = 0.25
    meshes: tuple[str, ...] = ()


class SurfaceRecipe(Section, frozen=True):
    kinds: tuple[Surface, ...] = ("wood", "cloth", "tiles", "print", "plain", "stone")
    textures: tuple[str, ...] = ()
    environment: str = ""

    def __post_init__(self) -> None:
        if not self.kinds and not self.textures:
            raise ValueError("give at least one of `kinds` and `textures`")


class LightRecipe(Section, frozen=True):
    lamps: tuple[Annotated[int, Meta(ge=0, le=8)], Annotated[int, Meta(ge=0, le=8)]] = (0, 2)
    hdris: tuple[str, ...] = ()


class ViewRecipe(Section, frozen=True):
    distance_mm: tuple[Distance, Distance] = (350.0, 900.0)
    elevation_deg: tuple[Elevation, Elevation] = (12.0, 88.0)
    roll_deg: Annotated[float, Meta(ge=0, le=180)] = 20.0
    min_visible: Share = 0.5
    crop_px: Annotated[int, Meta(ge=32, le=1024)] = 128


class SensorRecipe(Section, frozen=True):
    exposure_stops: Annotated[float, Meta(ge=0, le=4)] = 0.7
    noise: tuple[Share, Share] = (0.0, 0.02)
    blur_px: tuple[Blur, Blur] = (0.0, 0.8)
    depth_noise: Annotated[float, Meta(ge=0, le=10)] = 0.0


class Recipe(Section, frozen=True):
    format_version: Literal[1] = 1
    layouts: Annotated[tuple[Layout, ...], Meta(min_length=1)] = ("table",)
    quality: Quality = "standard"
    fruit: FruitRecipe = FruitRecipe()
    distractors: DistractorRecipe = DistractorRecipe()
    surfaces: SurfaceRecipe = SurfaceRecipe()
    light: LightRecipe = LightRecipe()
    view: ViewRecipe = ViewRecipe()
    sensor: SensorRecipe = SensorRecipe()

    @property
    def prop_files(self) -> tuple[str, ...]:
        """The user's meshes: the distractors, then the environment if there is one."""
        return tuple(filter(None, (*self.distractors.meshes, self.surfaces.environment)))


class Job(Settings, frozen=True):
    """All that decides a dataset's scenes, besides its categories. Not how many there are."""

    recipe: Recipe
    camera: Camera
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    views: Annotated[int, Meta(ge=1, le=1000)] = 3
    crops: bool = False
    engine: Engine = "cycles"
