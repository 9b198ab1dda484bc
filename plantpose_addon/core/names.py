"""Names that the interface needs without loading NumPy: of errors, and of our marks in a .blend."""

# Custom properties of a scene: its evaluation's or annotations' folder, and its current frame.
REVIEW, ANNOTATIONS, FRAME = "plantpose_review", "plantpose_annotations", "plantpose_frame"
# Of an object: its alignment, its number in the annotations, or its index in a reviewed frame.
FIT, SCAN, ITEM = "plantpose_fit", "plantpose_scan", "plantpose_item"

# Each error's key, and its name in tables.
ERRORS = {
    "chamfer_mm": "Chamfer (mm)",
    "rotation_deg": "Rotation (°)",
    "translation_mm": "Translation (mm)",
    "deformation_mm": "Deformation (mm)",
    "across_mm": "Across the ray (mm)",
    "along_mm": "Along the ray (mm)",
    "add_mm": "ADD (mm)",
    "adds_mm": "ADD-S (mm)",
    "mssd_mm": "MSSD (mm)",
    "mspd_px": "MSPD (px)",
    "iou": "Silhouette IoU",
}
PHOTO = "plantpose_photo"
