"""DenseFusion: a pose straight from a crop's colours and points."""

import numpy as np

from ...core.estimation.dense_prediction import DensePrediction
from ...core.estimation.detection import Detection
from ...core.estimation.estimate import Estimate
from ...core.estimation.mask_nms import MaskNms
from ...core.geometry.transforms import from_Rt
from ...formats.imaging.photos import Photo
from .base import Crop, Hypothesis, MaskEstimator, Segmentation


class DenseFusionEstimator(MaskEstimator):
    def segment(self, crop: Crop) -> Segmentation:
        outputs = self.model.run(crop.pixels, crop.points())
        masks = outputs[0]
        index = self.category_index(masks)
        return Segmentation(crop, outputs, index, DensePrediction(masks[index]))

    def estimate(
        self, photo: Photo, detection: Detection, found: MaskNms | None
    ) -> Hypothesis | None:
        segmentation = self.aim(photo, detection, found)
        if segmentation is None:
            return None
        category = self.model.categories[segmentation.category_index]
        refined_pose = segmentation.outputs[1][-1].astype(float)
        T_crop_fruit = from_Rt(refined_pose[:, :3], refined_pose[:, 3])
        is_before_camera = T_crop_fruit[2, 3] > category.length / 2
        if not is_before_camera:
            return None

        offsets = np.zeros((category.space.lattice.count, 3))
        score = segmentation.prediction.certainty()
        in_crop = Estimate(category, T_crop_fruit, offsets, score, size_from="depth")
        crop = segmentation.crop
        estimate = crop.with_mask(crop.to_photo(in_crop, detection), segmentation.prediction)
        # The network has used the depth already.
        return Hypothesis(estimate, with_depth=lambda: estimate)
