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
    "displacement_mm": "Vertex displacement (mm)",
    "surface_mm": "Surface distance (mm)",
    "iou3d": "3D IoU",
}

# 0.3.0 gave published names to two errors of its own. These are their keys then and now.
RENAMED_ERRORS = {"add_mm": "displacement_mm", "adds_mm": "surface_mm"}

# The errors that need no mesh.
POSE_ERRORS = ("rotation_deg", "translation_mm", "across_mm", "along_mm")


def severity(key: str, value: float) -> float:
    """An error's value, signed so that more is worse. Only an IoU is better when it is large."""
    return -value if key in ("iou", "iou3d") else value
