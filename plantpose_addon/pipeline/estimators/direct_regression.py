"""The paper's method: three heads regress the rotation, the translation and the lattice."""

from ...core.estimation.detection import Detection
from ...core.estimation.direct_regression import decode
from ...core.estimation.mask_nms import MaskNms
from ...formats.imaging.photos import Photo
from .base import CropEstimator, Hypothesis


class DirectRegressionEstimator(CropEstimator):
    def estimate(
        self, photo: Photo, detection: Detection, found: MaskNms | None
    ) -> Hypothesis | None:
        if found and found.has_box(detection.box):
            return None
        crop = self.crop(photo, detection.box)
        R, translation, offsets = self.model.run(crop.pixels)[:3]
        in_crop = decode(self.model.categories[0], crop.camera, R, translation, offsets)
        return Hypothesis(crop.to_photo(in_crop, detection))
