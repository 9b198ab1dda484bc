"""A camera file's distortion model and coefficients. What is not understood is refused by name."""

import re

import numpy as np

from ...core.geometry.lens import COEFFICIENTS, DistortionModel
from .camera_fields import LIKE_DISTORTION, Field, Fields, first, plain_name

# The names of a list of coefficients, such as `D`, `dist`, `coeffs` and `distortion_coefficients`.
_LIST_NAME = re.compile(
    r"d|kc|(lens|cam|camera)?(dist|disto|distortion)?(coeff?s?|coefficients?)?"
    r"|(dist|distortion)(params|parameters|vector|matrix|data|values)"
)
# These name only the lens's model. The others may also name a product.
_MODEL_NAMES = ("distortionmodel", "distortiontype", "distortionname", "distmodel", "lensmodel")
_LOOSE_MODEL_NAMES = (
    "model",
    "cameramodel",
    "modeltype",
    "cameratype",
    "projection",
    "type",
    "lens",
    "lenstype",
)
_UNDISTORTED_FLAGS = ("undistorted", "isundistorted", "rectified", "isrectified")
_FISHEYE_FLAGS = ("fisheyemodel", "fisheye", "isfisheye")

_MODELS: dict[DistortionModel, re.Pattern[str]] = {
    "opencv": re.compile(
        "plumbbob|rationalpolynomial|brownconrady(k6)?|(pinhole)?radtan[458]?|(full)?opencv"
    ),
    "modified": re.compile("(inverse|modified)brownconrady"),
    "fisheye": re.compile("(opencv)?fisheye|equi(distant)?|kannalabrandt4?|kb4"),
}
_MODEL_PREFIX = re.compile("^(rs2|ob)?(distortion)?")
_LIKE_A_MODEL = re.compile(
    "fish|omni|^mei$|^ds$|ucm|spher|fov|theta|equi|cata|panor|radial|division|ortho|kannala"
    "|scaramuzza|rational|brown|^kb"
)
# The SDKs' enumerations, in order.
_REALSENSE_MODELS = (
    "none",
    "modified_brown_conrady",
    "inverse_brown_conrady",
    "ftheta",
    "brown_conrady",
    "kannala_brandt4",
)
_ORBBEC_MODELS = (*_REALSENSE_MODELS[:3], "brown_conrady", "brown_conrady_k6", "kannala_brandt4")

# Names that describe a calibration, and change nothing in it.
_HARMLESS_NAME = re.compile("err|std|deviation|rms|count|flag|fix|zero|undistorted|^distorted$")
# Real lenses have smaller tangential terms than this.
_MAX_TANGENTIAL = 0.01
_FISHEYE_COUNT = len(COEFFICIENTS["fisheye"])


def read_distortion(fields: Fields) -> tuple[DistortionModel, tuple[float, ...]]:
    """The distortion model, and its coefficients in that model's order."""
    fields = {name: field for name, field in fields.items() if not _is_matrix_name(name, field)}
    lists = [field for name, field in fields.items() if name and _LIST_NAME.fullmatch(name)]
    model = _stated_model(fields)
    _refuse_unknown(fields, understood=lists)

    candidates = [(field.key, tuple(field.numbers().tolist())) for field in lists]
    if named := _named_coefficients(fields, model):
        candidates.append(("k1", named))
    key, coefficients = max(candidates, key=lambda pair: any(pair[1]), default=("", ()))
    for other_key, other in candidates:
        if any(other) and _trimmed(other) != _trimmed(coefficients):
            raise ValueError(f"`{key}` and `{other_key}` give different distortions.")

    if any(coefficients) and _says_none(fields):
        raise ValueError(f"its distortion model is none, but `{key}` is not zero.")
    undistorted = first(fields, _UNDISTORTED_FLAGS)
    if any(coefficients) and undistorted and _is_true(undistorted):
        raise ValueError(
            f"`{undistorted.key}` says that the photos have no distortion, but `{key}` has."
        )
    if model is None and _may_be_fisheye(coefficients):
        raise ValueError(
            f"`{key}` has four terms that look like a fisheye's. Add `distortion_model`: "
            "fisheye for k1 k2 k3 k4, or plumb_bob for k1 k2 p1 p2."
        )
    model = model or "opencv"
    names = COEFFICIENTS[model]
    if any(coefficients[len(names) :]):
        raise ValueError(f"`{key}` has more terms than the {model} model's {' '.join(names)}.")
    return model, coefficients


def _is_matrix_name(name: str, field: Field) -> bool:
    """Whether this is the `P1` or `K2` of a stereo calibration, and no coefficient."""
    is_indexed = re.fullmatch(r"[kp]\d", name) is not None
    return is_indexed and field.numbers().size in (9, 12)


def _stated_model(fields: Fields) -> DistortionModel | None:
    """The model that the file names, if it names one."""
    stated: dict[DistortionModel, str] = {}
    for name, field in fields.items():
        if name in _FISHEYE_FLAGS:
            stated["fisheye" if _is_true(field) else "opencv"] = field.key
        elif name in _MODEL_NAMES + _LOOSE_MODEL_NAMES and (model := _model_named(name, fields)):
            stated[model] = field.key
    if len(stated) > 1:
        keys = " and ".join(f"`{key}`" for key in stated.values())
        raise ValueError(f"{keys} name different distortion models.")
    return next(iter(stated), None)


def _model_named(name: str, fields: Fields) -> DistortionModel | None:
    """The model in one field, or None if that names no distortion or something else."""
    word = _model_word(name, fields)
    for model, pattern in _MODELS.items():
        if pattern.fullmatch(word):
            return model
    if word in ("", "none", "pinhole"):
        return None
    if name in _MODEL_NAMES or _LIKE_A_MODEL.search(word):
        field = fields[name]
        raise ValueError(f"the distortion model {field.value} in `{field.key}` is not supported.")
    return None


def _model_word(name: str, fields: Fields) -> str:
    """A model's plain name. An SDK's number for it is looked up."""
    word = plain_name(fields[name].value).rsplit("distortionmodel")[-1]
    if word.isdecimal() and name in ("model", *_MODEL_NAMES):
        # Orbbec's SDK names each coefficient, and RealSense's lists them.
        words = _ORBBEC_MODELS if "k1" in fields else _REALSENSE_MODELS
        if int(word) < len(words):
            word = plain_name(words[int(word)])
        elif len(word) == 1:
            raise ValueError(f"the distortion model {word} in `{fields[name].key}` is unknown.")
    return _MODEL_PREFIX.sub("", word)


def _says_none(fields: Fields) -> bool:
    names = [name for name in ("model", *_MODEL_NAMES) if name in fields]
    return any(_model_word(name, fields) == "none" for name in names)


def _named_coefficients(fields: Fields, model: DistortionModel | None) -> tuple[float, ...]:
    """The coefficients that have a field each, such as `k1`."""
    names = COEFFICIENTS[model or "opencv"]
    values = {name: fields[name].number() for name in _term_names(fields)}
    for name, value in values.items():
        if value and name not in names:
            raise ValueError(f"`{fields[name].key}` is no term of its distortion model.")
    if model is None and values.get("k4") and "k5" not in values:
        raise ValueError(
            "`k4` without `k5` looks like a fisheye's. Add `distortion_model`: "
            "fisheye or rational_polynomial."
        )
    return tuple(values.get(name, 0.0) for name in names) if values else ()


def _term_names(fields: Fields) -> list[str]:
    # The tilt has no name of its own, since `tx` and `ty` are translations in files.
    return [name for name in fields if re.fullmatch(r"[kps]\d", name)]


def _refuse_unknown(fields: Fields, understood: list[Field]) -> None:
    """Distortion under an unknown name must not pass for a lens without any."""
    known_names = (*_MODEL_NAMES, *_FISHEYE_FLAGS, *_term_names(fields))
    for name, field in fields.items():
        is_known = name in known_names or any(field is other for other in understood)
        if is_known or not LIKE_DISTORTION.search(name) or _HARMLESS_NAME.search(name):
            continue
        # Record3D's list of each frame's fx, fy, cx and cy is read with the matrix.
        if name != "perframeintrinsiccoeffs" and re.search("[1-9]", str(field.value)):
            raise ValueError(
                f"`{field.key}` looks like distortion, in a form that is not known. "
                "Give OpenCV's terms as `distortion_coefficients`."
            )


def _is_true(flag: Field) -> bool:
    return re.fullmatch("0*|false|no", plain_name(flag.value)) is None


def _may_be_fisheye(coefficients: tuple[float, ...]) -> bool:
    if len(coefficients) != _FISHEYE_COUNT:
        return False
    return bool(np.abs(coefficients[2:]).max() > _MAX_TANGENTIAL)


def _trimmed(coefficients: tuple[float, ...]) -> list[float]:
    return np.trim_zeros(list(coefficients), "b")
