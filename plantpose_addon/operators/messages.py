"""Errors as the sidebar shows them, with a field's label in place of a job's keyword."""

from ..core.errors import PlantPoseError

# The label of the field that sets each keyword. One that has no field is left out of messages.
FIELD_LABELS = {
    "backbone": "Backbone",
    "camera": "Camera",
    "controlnet": "ControlNet",
    "depth": "Depth",
    "depth_scale": "Depth Unit (mm)",
    "detector": "Detector",
    "download": "Download",
    "length_mm": "Length (mm)",
    "low_memory": "Low Memory",
    "method": "Method",
    "minutes": "Minutes",
    "model": "Model",
    "pretrained": "Pretrained",
    "sketches": "Sketches",
    "start_from": "Start From",
    "truth": "Truth",
    "units": "Units",
}


def describe_error(error: PlantPoseError | OSError) -> str:
    """The error's message, followed by the fields that can put it right."""
    if isinstance(error, OSError):
        return str(error)
    names = {keyword: f"the {label} field" for keyword, label in FIELD_LABELS.items()}
    return error.describe(names)
