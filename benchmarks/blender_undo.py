"""Show a fault in Blender's default undo, with no extension loaded.

Undo reads a changed data-block into new memory, and takes any stored pointer to that address for a
pointer to the block itself. If another block lay there when the step was stored, the pointer is
lost, or Blender crashes. The legacy undo reads the whole file, and has no such fault.

    python benchmarks/blender_undo.py [--legacy]
"""

import argparse
import random

import bpy

PAIRS = 30
ROUNDS = 1000


def parents() -> dict[str, str | None]:
    return {obj.name: obj.parent.name if obj.parent else None for obj in bpy.data.objects}


def add_pairs() -> None:
    """Add empty objects, half of which are the parents of the others."""
    pairs = [
        (bpy.data.objects.new("Child", None), bpy.data.objects.new("Parent", None))
        for _ in range(PAIRS)
    ]
    for (child, _), (_, parent) in zip(pairs, random.sample(pairs, PAIRS), strict=True):
        child.parent = parent
        bpy.context.scene.collection.objects.link(child)
        bpy.context.scene.collection.objects.link(parent)


def remove_and_undo(objects: list[bpy.types.Object]) -> None:
    bpy.ops.ed.undo_push()
    bpy.data.batch_remove(objects)
    bpy.ops.ed.undo_push()
    bpy.ops.ed.undo()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--legacy", action="store_true", help="use the legacy undo")
    arguments = parser.parse_args()
    bpy.ops.wm.read_factory_settings(use_empty=True)
    bpy.context.preferences.view.show_developer_ui = True
    bpy.context.preferences.experimental.use_undo_legacy = arguments.legacy

    for number in range(1, ROUNDS + 1):
        print(f"Round {number}", end="\r", flush=True)
        add_pairs()
        expected = parents()
        remove_and_undo(list(bpy.data.objects))
        remove_and_undo([obj for obj in bpy.data.objects if obj.children])
        if parents() != expected:
            print(f"Blender {bpy.app.version_string} lost a parent in round {number}.")
            return
        bpy.data.batch_remove(bpy.data.objects)
    print(f"No fault in {ROUNDS} rounds.")


if __name__ == "__main__":
    main()
