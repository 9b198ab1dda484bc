"""What a scene stores for its jobs, as `Scene.plantpose`."""

from typing import Any, get_args

import bpy
import msgspec
from bpy.props import (
    BoolProperty,
    EnumProperty,
    FloatProperty,
    IntProperty,
    PointerProperty,
    StringProperty,
)

from ..core.errors import PlantPoseError
from ..core.synthesis import recipe
from ..pipeline.methods import METHODS
from . import mirror
from .fruit_settings import preset_items
from .mirror import path_property
from .tool_settings import GROUPS

LAYOUTS = get_args(recipe.Layout)
SECTIONS = {
    "fruit": recipe.FruitRecipe,
    "distractors": recipe.DistractorRecipe,
    "surfaces": recipe.SurfaceRecipe,
    "light": recipe.LightRecipe,
    "view": recipe.ViewRecipe,
    "sensor": recipe.SensorRecipe,
}

_GROUPS = {name: mirror.group(section) for name, section in SECTIONS.items()}
RecipeSettings = mirror.group(recipe.Recipe)
RecipeSettings.__annotations__ |= {
    name: PointerProperty(type=group) for name, group in _GROUPS.items()
}
RecipeSettings.__annotations__ |= {
    name: IntProperty(
        name=name.capitalize(),
        description="How often scenes have this layout, against the others",
        default=int(name == "table"),
        min=0,
        soft_max=10,
        max=1000,
        options=set(),
    )
    for name in LAYOUTS
}


def read_recipe(settings: Any) -> recipe.Recipe:
    document = mirror.read(settings, recipe.Recipe)
    document |= {
        name: mirror.read(getattr(settings, name), kind) for name, kind in SECTIONS.items()
    }
    document["layouts"] = [name for name in LAYOUTS for _ in range(getattr(settings, name))]
    if not document["layouts"]:
        raise PlantPoseError("Give at least one layout a weight above 0.")
    try:
        return msgspec.convert(document, recipe.Recipe)
    except msgspec.ValidationError as error:
        raise PlantPoseError(f"Invalid setting: {error}") from error


def write_recipe(settings: Any, source: recipe.Recipe) -> None:
    mirror.write(settings, source)
    for name in SECTIONS:
        mirror.write(getattr(settings, name), getattr(source, name))
    for name in LAYOUTS:
        setattr(settings, name, source.layouts.count(name))


def _count(name: str, description: str, default: int, low: int, high: int) -> Any:
    return IntProperty(
        name=name, description=description, default=default, min=low, max=high, options=set()
    )


class JobSettings(bpy.types.PropertyGroup):
    latest_fruit: StringProperty()
    home: PointerProperty(type=bpy.types.Scene)

    recipe: PointerProperty(type=RecipeSettings)
    dataset: path_property(
        "Folder", "Where the dataset goes. Rendering into it again resumes or extends it"
    )
    scenes: _count("Scenes", "Scenes to render, each with new fruit and things", 100, 1, 1_000_000)
    views: _count("Views", "Frames of each scene, or crops of each fruit", 3, 1, 1000)
    seed: _count("Seed", "The same seed gives the same scenes", 0, 0, 2**31 - 1)
    workers: _count("Workers", "Processes that render. 0 is one for each core", 0, 0, 256)
    scene_number: _count("Scene", "The scene to preview or test", 0, 0, 999_999)
    crops: BoolProperty(
        name="Crops",
        description="Small views aimed at each fruit: much faster, and all that a pose model needs",
        options=set(),
    )
    camera: EnumProperty(
        name="Camera",
        items=[*preset_items("cameras"), ("FILE", "From a File", "BOP JSON or ROS YAML", 0)],
        default="realsense-d435",
        options=set(),
    )
    camera_file: path_property("File", "A BOP camera.json or a ROS camera_info YAML", "FILE_PATH")
    distractors: PointerProperty(
        name="Collection",
        description="Each mesh in it becomes a distractor",
        type=bpy.types.Collection,
    )
    environment: PointerProperty(
        name="Collection",
        description="Its meshes replace the room. Fruit lands around the world's origin",
        type=bpy.types.Collection,
    )

    model: path_property("Model", "Where the model goes. Training into it again resumes it")
    method: EnumProperty(
        name="Method",
        items=[(m.name, m.label, m.description) for m in METHODS.values() if m.name != "yolo"],
        options=set(),
    )
    minutes: FloatProperty(
        name="Minutes",
        description="Training time for the whole run",
        default=60,
        min=0.01,
        precision=0,
        step=500,
        options=set(),
    )
    backbone: StringProperty(
        name="Backbone", description="Any timm model's name. Empty for the method's default"
    )
    pretrained: BoolProperty(
        name="Pretrained",
        description="Start from downloaded weights, which learns much faster",
        default=True,
        options=set(),
    )
    start_from: path_property(
        "Start From",
        "Begin with the weights of a model's folder, or type banana for the shipped dense model, "
        "which is a good start for any fruit",
    )
    sketches: FloatProperty(
        name="Sketches",
        description="Share of the pictures that are drawn anew while training. 0.9 suits a GPU",
        min=0,
        max=1,
        subtype="FACTOR",
        options=set(),
    )

    photo_camera: path_property(
        "Camera", "The photo's camera file. Without one, distances are approximate", "FILE_PATH"
    )
    photo_depth: path_property("Depth", "The photo's depth image, for its true size", "FILE_PATH")
    photo_model: path_property(
        "Model", "A trained model's folder, or apple or lime. Empty for the shipped banana model"
    )
    photo_detector: path_property(
        "Detector", "A trained detector's folder. Empty for the shipped one"
    )
    true_pose: path_property(
        "True Pose",
        "YCB-Video's meta.mat, BOP's scene_gt.json, or a 4×4 matrix in metres as text",
        "FILE_PATH",
    )
    true_id: _count(
        "Object ID",
        "The scan's number in the pose file. 0 if it is the only object",
        0,
        0,
        2**31 - 1,
    )


JobSettings.__annotations__ |= {name: PointerProperty(type=group) for name, group in GROUPS.items()}

CLASSES = [*_GROUPS.values(), RecipeSettings, JobSettings]
