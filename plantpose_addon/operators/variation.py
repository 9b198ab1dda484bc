"""The gallery of random instances, and the examples that they can follow."""

from bpy.types import Context

from .base import FruitOperator, active_fruit, require_fruit, zoom_to


class PLANTPOSE_OT_show_gallery(FruitOperator):
    """Show twelve new random instances, from unripe to rotten, which follow the bounds"""

    bl_idname = "plantpose.show_gallery"
    bl_label = "Show Gallery"

    def run(self, context: Context) -> None:
        from ..scene.authoring import gallery

        fruit = require_fruit(context)
        gallery.show_new(fruit, context.scene)
        context.view_layer.update()
        centre, size = gallery.view_target(fruit)
        zoom_to(context, centre, size)


class PLANTPOSE_OT_clear_gallery(FruitOperator):
    """Remove the gallery's instances"""

    bl_idname = "plantpose.clear_gallery"
    bl_label = "Clear Gallery"

    def run(self, context: Context) -> None:
        from ..scene.authoring import gallery

        gallery.clear(require_fruit(context))


class PLANTPOSE_OT_keep_example(FruitOperator):
    """Keep the current shape as an example of the category"""

    bl_idname = "plantpose.keep_example"
    bl_label = "Keep Shape"

    def run(self, context: Context) -> None:
        from ..scene.authoring import examples

        examples.keep_current_shape(require_fruit(context))


class _ExampleOperator(FruitOperator):
    """An operator that needs an example to be selected."""

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Keep a shape first")
        fruit = active_fruit(context)
        if fruit is None:
            return False
        return 0 <= fruit.plantpose.example_index < len(fruit.plantpose.examples)


class PLANTPOSE_OT_remove_example(_ExampleOperator):
    """Remove the selected example"""

    bl_idname = "plantpose.remove_example"
    bl_label = "Remove Example"

    def run(self, context: Context) -> None:
        from ..scene.authoring import examples

        examples.remove_selected(require_fruit(context))


class PLANTPOSE_OT_recall_example(_ExampleOperator):
    """Give the fruit the selected example's shape"""

    bl_idname = "plantpose.recall_example"
    bl_label = "Recall Example"

    def run(self, context: Context) -> None:
        from ..scene.authoring import examples

        examples.recall_selected(require_fruit(context))


class PLANTPOSE_OT_derive_variation(_ExampleOperator):
    """Take the mean shape and variance from the examples. Only the size and wobble bounds stay"""

    bl_idname = "plantpose.derive_variation"
    bl_label = "Derive from Examples"

    def run(self, context: Context) -> None:
        from ..scene.authoring import examples

        examples.derive_variation(require_fruit(context))


CLASSES = [
    PLANTPOSE_OT_show_gallery,
    PLANTPOSE_OT_clear_gallery,
    PLANTPOSE_OT_keep_example,
    PLANTPOSE_OT_remove_example,
    PLANTPOSE_OT_recall_example,
    PLANTPOSE_OT_derive_variation,
]
