"""What a dataset is made of. TOML files, panels and flags all build these same objects.

A pair is a range, from which each scene or view draws uniformly.
"""

from typing import Annotated, Literal, get_args

from msgspec import Meta

from ..settings import Settings, Share, described

# A recipe's layouts are sorted in this order, which decides its scenes. New ones go at the end.
Layout = Literal[
    "table", "bin", "punnet", "bowl", "hanging", "held", "bunch", "crate", "canopy", "vine", "hand"
]
Surface = Literal["wood", "cloth", "tiles", "print", "plain", "stone"]
Quality = Literal["draft", "standard", "high"]

SURFACES: tuple[Surface, ...] = get_args(Surface)
# These are whole plants, on grass and before a hedge.
OUTDOOR_LAYOUTS = ("canopy", "vine")

DistractorCount = Annotated[int, Meta(ge=0, le=200)]
FruitCount = Annotated[int, Meta(ge=1, le=200)]
LampCount = Annotated[int, Meta(ge=0, le=8)]
Paths = tuple[str, ...]
Distance = Annotated[float, Meta(ge=20, le=10000)]
Elevation = Annotated[float, Meta(ge=-60, le=90)]
Blur = Annotated[float, Meta(ge=0, le=10)]


class Section(Settings, frozen=True):
    """A table of a recipe, whose ranges are checked to run from low to high."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            match getattr(self, name):
                case (int() | float() as low, int() | float() as high) if low > high:
                    raise ValueError(f"`{name}` must run from low to high, not {low} to {high}")


class FruitRecipe(Section, frozen=True):
    """How many fruit a scene has, and how they vary."""

    count: Annotated[tuple[FruitCount, FruitCount], described("Count", "Fruit in a scene")] = (1, 1)
    ripeness: Annotated[
        tuple[Share, Share], described("Ripeness", "0 is unripe, 0.4 ripe and 1 rotten")
    ] = (0.0, 1.0)
    empty_share: Annotated[Share, described("Empty", "Share of the scenes that have no fruit")] = (
        0.0
    )
    deformation: Annotated[
        float, Meta(ge=0, le=3), described("Deformation", "Scales the category's bounds")
    ] = 1.0
    correct_pose: Annotated[
        bool, described("Correct Pose", "The Umeyama correction. Off only for ablation")
    ] = True


class DistractorRecipe(Section, frozen=True):
    """The objects that lie among the fruit and have no labels."""

    count: Annotated[
        tuple[DistractorCount, DistractorCount], described("Count", "Distractors in a scene")
    ] = (2, 8)
    fruit_coloured: Annotated[
        Share, described("Fruit Colour", "Share that has the fruit's colours")
    ] = 0.25
    meshes: Annotated[
        Paths, described("Meshes", "Mesh files or folders, at true size in m or mm")
    ] = ()
    produce: Annotated[
        Share, described("Produce", "Share that is look-alike produce, such as onions and kiwis")
    ] = 0.0


class SurfaceRecipe(Section, frozen=True):
    """The floor and the walls."""

    kinds: Annotated[tuple[Surface, ...], described("Kinds", "Procedural floors and walls")] = (
        SURFACES
    )
    textures: Annotated[
        Paths, described("Textures", "Image files or folders for floors and walls")
    ] = ()
    environment: Annotated[
        str, described("Environment", "A mesh file in metres that replaces the room")
    ] = ""
    backdrops: Annotated[
        Paths, described("Backdrops", "Photos or folders of them, which stand around the scene")
    ] = ()

    def __post_init__(self) -> None:
        if not self.kinds and not self.textures:
            raise ValueError("give at least one of `kinds` and `textures`")
        if self.environment and self.backdrops:
            raise ValueError("give only one of `environment` and `backdrops`")


class SetRecipe(Section, frozen=True):
    """An artist's own scene, in place of the room."""

    file: Annotated[str, described("File", "A .blend file whose scene is the set")] = ""
    lights: Annotated[
        bool, described("Own Lights", "Use the set's lamps and world, and not random ones")
    ] = True
    cameras: Annotated[
        bool, described("Own Cameras", "Use the set's cameras that show the drop zone")
    ] = True
    sensor: Annotated[
        bool,
        described("Sensor Flaws", "Add exposure, blur and noise in place of the view transform"),
    ] = False


class LightRecipe(Section, frozen=True):
    """The sky and the lamps."""

    lamps: Annotated[tuple[LampCount, LampCount], described("Lamps", "Lamps besides the HDRI")] = (
        0,
        2,
    )
    hdris: Annotated[
        Paths, described("HDRIs", "EXR or HDR files or folders, in place of Blender's")
    ] = ()


class ViewRecipe(Section, frozen=True):
    """Where the camera stands, relative to the fruit that it is aimed at."""

    distance_mm: Annotated[
        tuple[Distance, Distance], described("Distance (mm)", "From the camera to the fruit")
    ] = (350.0, 900.0)
    elevation_deg: Annotated[
        tuple[Elevation, Elevation], described("Elevation (°)", "Of the camera above the fruit")
    ] = (12.0, 88.0)
    roll_deg: Annotated[
        float, Meta(ge=0, le=180), described("Roll (°)", "Of the camera, either way")
    ] = 20.0
    min_visible: Annotated[
        Share, described("Visible", "Least share of the aimed-at fruit that shows")
    ] = 0.5
    crop_px: Annotated[int, Meta(ge=32, le=1024), described("Crop (px)", "The width of crops")] = (
        128
    )
    scale_with_fruit: Annotated[
        bool,
        described("Scale with Fruit", "The distances are for an apple, and follow a fruit's size"),
    ] = False
    framings: Annotated[
        int,
        Meta(ge=1, le=100),
        described("Framings", "Of this many tries, a frame takes the one that shows the most"),
    ] = 1


class SensorRecipe(Section, frozen=True):
    """The flaws that the camera adds to the rendered colour and depth."""

    exposure_stops: Annotated[
        float, Meta(ge=0, le=4), described("Exposure", "Stops off the automatic one, either way")
    ] = 0.7
    noise: Annotated[
        tuple[Share, Share], described("Noise", "Its standard deviation at white, in linear light")
    ] = (0.0, 0.02)
    blur_px: Annotated[tuple[Blur, Blur], described("Blur (px)", "The lens blur's sigma")] = (
        0.0,
        0.8,
    )
    depth_noise: Annotated[
        float, Meta(ge=0, le=10), described("Depth Noise", "0 is exact, 1 like a stereo camera")
    ] = 0.0


class Recipe(Section, frozen=True):
    """The distribution of a dataset's scenes. A layout that is listed twice is twice as likely."""

    format_version: Literal[1] = 1
    layouts: Annotated[tuple[Layout, ...], Meta(min_length=1)] = ("table",)
    quality: Annotated[Quality, described("Quality", "Render samples and light bounces")] = (
        "standard"
    )
    fruit: FruitRecipe = FruitRecipe()
    distractors: DistractorRecipe = DistractorRecipe()
    surfaces: SurfaceRecipe = SurfaceRecipe()
    light: LightRecipe = LightRecipe()
    view: ViewRecipe = ViewRecipe()
    sensor: SensorRecipe = SensorRecipe()
    set: SetRecipe = SetRecipe()

    def __post_init__(self) -> None:
        if self.set.file and (self.surfaces.environment or self.surfaces.backdrops):
            raise ValueError("a `set` takes the place of `environment` and `backdrops`")

    @property
    def prop_files(self) -> tuple[str, ...]:
        """The user's meshes: the distractors, then the environment if there is one."""
        files = (*self.distractors.meshes, self.surfaces.environment)
        return tuple(file for file in files if file)
