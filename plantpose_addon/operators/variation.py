"""The gallery of random instances, and the examples that they can follow."""

from typing import Any

from ..core.errors import PlantPoseError
from .base import FruitOperator, active_fruit, frame
from .deform import set_shape


class PLANTPOSE_OT_show_gallery(FruitOperator):
    """Show twelve new random instances, from unripe to rotten, which follow the bounds"""

    bl_idname, bl_label = "plantpose.show_gallery", "Show Gallery"

    def run(self, context: Any) -> None:
        from ..scene.authoring import gallery

        fruit = active_fruit(context)
        fruit.plantpose.gallery_seed += 1
        gallery.show(fruit, context.scene)
        context.view_layer.update()
        frame(
            context, gallery.members(fruit)[2].matrix_world.translation, 4.2 * max(fruit.dimensions)
        )


class PLANTPOSE_OT_clear_gallery(FruitOperator):
    """Remove the gallery's instances"""

    bl_idname, bl_label = "plantpose.clear_gallery", "Clear Gallery"

    def run(self, context: Any) -> None:
        from ..scene.authoring import gallery

        gallery.clear(active_fruit(context))


class PLANTPOSE_OT_keep_example(FruitOperator):
    """Keep the sculpted shape as an example of the category"""

    bl_idname, bl_label = "plantpose.keep_example", "Keep Shape"

    def run(self, context: Any) -> None:
        from ..scene.authoring import fruit_objects, gallery, rig

        fruit = active_fruit(context)
        sculpt = rig.read_sculpt(fruit)
        fruit_objects.add_example(fruit, sculpt.space.correct(sculpt.raw))
        gallery.reshape(fruit)


class _ExampleOperator(FruitOperator):
    @classmethod
    def poll(cls, context: Any) -> bool:
        fruit = active_fruit(context)
        cls.poll_message_set("Keep a shape first")
        return bool(fruit) and 0 <= fruit.plantpose.example_index < len(fruit.plantpose.examples)


class PLANTPOSE_OT_remove_example(_ExampleOperator):
    """Remove the selected example"""

    bl_idname, bl_label = "plantpose.remove_example", "Remove Example"

    def run(self, context: Any) -> None:
        from ..scene.authoring import gallery

        fruit = active_fruit(context)
        fruit.plantpose.examples.remove(fruit.plantpose.example_index)
        fruit.plantpose.example_index = max(0, fruit.plantpose.example_index - 1)
        gallery.reshape(fruit)


class PLANTPOSE_OT_recall_example(_ExampleOperator):
    """Give the fruit the selected example's shape"""

    bl_idname, bl_label = "plantpose.recall_example", "Recall Example"

    def run(self, context: Any) -> None:
        from ..scene.authoring import rig

        fruit = active_fruit(context)
        set_shape(fruit, rig.examples(fruit)[fruit.plantpose.example_index])


class PLANTPOSE_OT_derive_variation(_ExampleOperator):
    """Take the mean shape and spread from the examples. Only the size and wobble bounds stay"""

    bl_idname, bl_label = "plantpose.derive_variation", "Derive from Examples"

    def run(self, context: Any) -> None:
        from ..scene.authoring import fruit_objects

        fruit = active_fruit(context)
        if len(fruit.plantpose.examples) < 2:
            raise PlantPoseError("Keep at least two shapes, so that there is a spread to learn.")
        fruit_objects.follow_examples(fruit)


CLASSES = [
    PLANTPOSE_OT_show_gallery,
    PLANTPOSE_OT_clear_gallery,
    PLANTPOSE_OT_keep_example,
    PLANTPOSE_OT_remove_example,
    PLANTPOSE_OT_recall_example,
    PLANTPOSE_OT_derive_variation,
]
