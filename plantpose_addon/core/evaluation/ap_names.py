"""The names of COCO's figures, apart from their mathematics so that tables can list them."""

# The prefix of each key, and the word in its name, for boxes and for masks.
SHAPES = {"": "Box", "mask_": "Mask"}

_FIGURES = {
    "ap": "AP",
    "ap50": "AP50",
    "ap75": "AP75",
    "ap_small": "AP, small",
    "ap_medium": "AP, medium",
    "ap_large": "AP, large",
    "ar1": "AR1",
    "ar10": "AR10",
    "ar100": "AR100",
    "ar_small": "AR, small",
    "ar_medium": "AR, medium",
    "ar_large": "AR, large",
}

# Each figure's key, and its name in tables.
AP_NAMES = {
    prefix + key: f"{shape} {name} (%)"
    for prefix, shape in SHAPES.items()
    for key, name in _FIGURES.items()
}
