"""How much work Cycles does at each quality."""

from dataclasses import dataclass
from typing import Literal

from ...core.synthesis.recipe import Quality

DenoiserQuality = Literal["FAST", "BALANCED", "HIGH"]


@dataclass(frozen=True)
class Sampling:
    """The samples per pixel of one render, and its denoiser."""

    samples: int
    denoiser: DenoiserQuality | None


@dataclass(frozen=True, kw_only=True)
class CyclesSettings:
    """The sampling and the light bounces of one quality.

    Attributes:
        frame: That of a whole frame in one render.
        fruit: That of a second render around a frame's fruit, if there is one.
        coarse: That of a frame's light at a lower resolution, and then that of its fruit. Where a
            scene allows it, these take the place of the two above.
        dense: That of a frame which fruit fill much of, in place of all those.
        crop: That of a crop, which is rendered once.
    """

    frame: Sampling
    fruit: Sampling | None = None
    coarse: tuple[Sampling, Sampling] | None = None
    dense: Sampling
    crop: Sampling
    bounces: int
    crop_bounces: int


SETTINGS_BY_QUALITY: dict[Quality, CyclesSettings] = {
    "draft": CyclesSettings(
        frame=Sampling(1, "FAST"),
        coarse=(Sampling(2, "BALANCED"), Sampling(2, "BALANCED")),
        dense=Sampling(1, "FAST"),
        crop=Sampling(1, "FAST"),
        bounces=1,
        crop_bounces=1,
    ),
    "standard": CyclesSettings(
        frame=Sampling(1, "FAST"),
        fruit=Sampling(16, "BALANCED"),
        coarse=(Sampling(4, "HIGH"), Sampling(10, "HIGH")),
        dense=Sampling(8, "BALANCED"),
        crop=Sampling(1, "FAST"),
        bounces=4,
        crop_bounces=1,
    ),
    "high": CyclesSettings(
        frame=Sampling(16, "HIGH"),
        fruit=Sampling(64, "HIGH"),
        dense=Sampling(32, "HIGH"),
        crop=Sampling(24, "HIGH"),
        bounces=4,
        crop_bounces=4,
    ),
}
