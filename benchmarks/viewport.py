"""What the extension costs in Blender: enabling, an idle handler, and a drag on a dense mesh."""

import time

import bpy
import numpy as np

import plantpose_addon


def milliseconds(action, repeats=30):
    """The median time that a call takes."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(1000 * (time.perf_counter() - began))
    return np.median(times)


def main():
    print(f"Enabling: {milliseconds(plantpose_addon.register, repeats=1):.0f} ms")
    from plantpose_addon.operators import handlers
    from plantpose_addon.scene.authoring import checklist, lattice_object, overlay, rig

    depsgraph = bpy.context.evaluated_depsgraph_get()

    def run_handlers():
        handlers.follow_lattices(bpy.context.scene, depsgraph)
        handlers.draw_in_world()

    idle = milliseconds(run_handlers, repeats=1000)
    print(f"Both handlers, with no fruit in the scene: {1000 * idle:.1f} µs")

    bpy.ops.mesh.primitive_uv_sphere_add(segments=400, ring_count=251, radius=0.02)
    bpy.context.object.scale.x = 5
    adopting = milliseconds(bpy.ops.plantpose.adopt, repeats=1)
    print(f"Use Selected on 100,000 vertices: {adopting:.0f} ms")
    fruit = bpy.context.object
    rng = np.random.default_rng(0)

    def drag():
        lattice_object.write_offsets(fruit.plantpose.cage, rng.normal(0, 0.002, (54, 3)))
        bpy.context.view_layer.update()

    def redraw():
        overlay.geometry(fruit, rig.read_deformation(fruit))

    print(f"A drag, with Blender's own modifier: {milliseconds(drag):.1f} ms")
    print(f"Of that, our correction: {milliseconds(lambda: rig.refresh(fruit)):.1f} ms")
    print(f"The ghost, range and folds: {milliseconds(redraw):.1f} ms")
    fruit.plantpose.show_heat = True
    print(f"The same with the heat map: {milliseconds(redraw):.1f} ms")
    print(f"The checklist, at a redraw: {milliseconds(lambda: checklist.checklist(fruit)):.1f} ms")
    plantpose_addon.unregister()


if __name__ == "__main__":
    main()
