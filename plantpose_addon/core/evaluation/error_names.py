"""The names of the errors, apart from the metrics so that panels can list them without NumPy."""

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
