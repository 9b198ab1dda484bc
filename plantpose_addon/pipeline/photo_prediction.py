"""The background job of Predict on Photo, whose result is worth showing even if evidence fails."""

from pathlib import Path
from typing import Any

from ..core.errors import PlantPoseError
from ..formats.results.predictions import MARKER, read_predictions
from .predict import predict


def predict_photo(*, out: str, **options: Any) -> dict[str, Any] | None:
    """Run `predict`. If it fails but keeps a marked result, return its error's keywords."""
    folder = Path(out)
    try:
        predict(out=folder, **options)
    except PlantPoseError as error:
        if not (folder / MARKER).exists() or not read_predictions(folder).images:
            raise
        return {"message": error.message, "parameters": error.parameters}
    return None
