"""The detector's data: windows on renders and on real photos."""

import math
from collections.abc import Callable

import numpy as np

from ...core.arrays import Array
from .photo_windows import PhotoWindows, window_labels
from .training_set import TrainingSet
from .windows import Window, Windows, WindowSettings

# Photos are repeated until there is one for this many rendered items, or they would be drowned.
_MAX_RENDERS_PER_PHOTO = 2


class MixedWindows(Windows):
    """The rendered items come first, and then the photos'. All have `window_labels`."""

    def __init__(
        self,
        training_set: TrainingSet,
        frame_side: int,
        *,
        label: Callable[[Window], dict[str, Array]],
        settings: WindowSettings,
    ) -> None:
        super().__init__(training_set, frame_side, label=label, settings=settings)
        self._photos = PhotoWindows(training_set, side=self.side, frame_side=frame_side)
        self._rendered_count = len(self.held_out)
        photo_count = len(self._photos.held_out)
        if photo_count:
            repeats = math.ceil(self._rendered_count / _MAX_RENDERS_PER_PHOTO / photo_count)
            photos_held_out = np.tile(self._photos.held_out, max(1, repeats))
            self.held_out = np.concatenate([self.held_out, photos_held_out])

    def _window(self, index: int, rng: np.random.Generator) -> dict[str, Array]:
        if index < self._rendered_count:
            labels = window_labels(len(self.training_set.category_names))
            return super()._window(index, rng) | labels
        return self._photos.cut((index - self._rendered_count) % len(self._photos.held_out), rng)
