"""DOPE: the corners of each fruit's box in the whole photo, then PnP."""

from ...core.estimation.detection import letterbox
from ...core.estimation.dope import decode
from ...core.estimation.mask_nms import MaskNms
from ...formats.imaging.photos import Photo
from .base import FrameEstimator, Hypothesis

# Eight corners and the centre.
_KEYPOINTS = 9
# DOPE's peaks are lower than the other methods' scores.
_SCORE_GAIN = 2
_MIN_SIDE_PX = 4


class DopeEstimator(FrameEstimator):
    def estimate(self, photo: Photo) -> list[Hypothesis]:
        pixels, scale = letterbox(photo.image, self.model.description.side)
        width, height = (max(_MIN_SIDE_PX, round(side * scale)) for side in photo.image.size)
        scaled_camera = photo.camera.resized(width, height)
        last_stage = self.model.run(pixels)[-1]

        found = MaskNms(photo.camera)
        for category, maps in zip(self.model.categories, last_stage, strict=True):
            if category.name not in self.wanted:
                continue
            beliefs = maps[:_KEYPOINTS]
            affinities = maps[_KEYPOINTS:].reshape(_KEYPOINTS - 1, 2, *maps.shape[1:])
            for estimate in decode(category, scaled_camera, beliefs, affinities):
                if _SCORE_GAIN * estimate.score >= self.min_score:
                    found.add(estimate)
        return [Hypothesis(estimate) for estimate in found.distinct()]
