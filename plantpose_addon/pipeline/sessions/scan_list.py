"""Stepping through a folder of alignments in a scene, and saving the fits that were put right."""

from pathlib import Path

import numpy as np
from bpy.types import Context, Object, Scene

from ...core.alignment.alignment import Alignment
from ...core.errors import PlantPoseError
from ...formats.ground_truth import alignments
from ...formats.moved_files import is_there
from ...formats.stored_paths import decode_name, encode_name
from ...scene.authoring.placement import clear_spot
from ...scene.cursor import show_progress
from ...scene.rendering.stage import remove_objects
from ...scene.viewport import scans
from ..align.scan_files import textured_scan

# On a scan's object: its alignment's folder, and a checksum of it and its fit as they were opened.
_FOLDER = "plantpose_alignment"
_OPENED = "plantpose_opened"


def show_alignment(context: Context, folder: Path) -> tuple[Object, Alignment]:
    """Show a saved alignment and its scan at the 3D cursor, in place of the one before.

    Returns the scan's object and the saved alignment. One that has unsaved changes is only hidden,
    and comes back as it was left.
    """
    alignment, path = alignments.load_alignment(folder)
    scan = next((obj for obj in _listed_scans(context.scene) if folder_of(obj) == folder), None)
    for obj in _listed_scans(context.scene):
        pair = list(filter(None, [obj, scans.find_fit(obj, context.scene)]))
        if obj != scan and obj[_OPENED] == scans.checksum(pair):
            remove_objects(pair)
        else:
            for each in pair:
                each.hide_set(obj != scan)
    return scan or _open(context, alignment, path, folder), alignment


def folder_of(scan: Object | None) -> Path | None:
    """The folder of the alignment that a scan's object was opened from, if it was."""
    if scan is None or _FOLDER not in scan:
        return None
    return Path(decode_name(scan[_FOLDER]))


def save_correction(scene: Scene, scan: Object, alignment: Alignment) -> Path:
    """Replace the alignment that a scan was opened from by its fit in the scene, and return it."""
    folder = folder_of(scan)
    if folder is None:
        raise PlantPoseError("This scan was not opened from the list. Use Save Alignment.")
    alignments.replace_fit(scans.in_file_frame(scan, alignment), folder)
    _mark_unchanged(scene, scan)
    return folder


def _listed_scans(scene: Scene) -> list[Object]:
    return [obj for obj in scene.objects if _FOLDER in obj and _OPENED in obj]


def _open(context: Context, alignment: Alignment, path: Path, folder: Path) -> Object:
    if not is_there(path):
        raise PlantPoseError(f"Its scan {encode_name(str(path))} is missing.")
    show_progress(0.05)
    with textured_scan(path) as (mesh, materials):
        show_progress(0.3)
        scan = scans.add_scan(
            folder.name,
            mesh,
            scale=alignment.metres_per_unit,
            centre=alignment.T[:3, 3] / alignment.metres_per_unit,
            place=np.array(clear_spot(context, alignment.shape().moved(alignment.T).extent)),
            context=context,
            materials=materials,
        )
    show_progress(0.7)
    shown = scans.in_world_frame(scan, alignment)
    scans.show_fit(shown, scan=scan, fitted=None, heat=None, collection=context.collection)
    scan[_FOLDER] = encode_name(str(folder))
    _mark_unchanged(context.scene, scan)
    return scan


def _mark_unchanged(scene: Scene, scan: Object) -> None:
    scan[_OPENED] = scans.checksum([scan, scans.find_fit(scan, scene)])
