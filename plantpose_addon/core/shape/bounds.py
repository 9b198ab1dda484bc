"""How far a category strays from its base mesh."""

from typing import Annotated

from msgspec import Meta

from ..settings import Settings, Share, about


class Bounds(Settings, frozen=True):
    """Each is a limit either way. Lengths are shares of the fruit's own."""

    size: Annotated[Share, about("Size", "Larger or smaller all over")] = 0.12
    stretch: Annotated[Share, about("Stretch", "Longer or shorter along the axis")] = 0.08
    girth: Annotated[Share, about("Girth", "Thicker or thinner")] = 0.08
    bend: Annotated[Share, about("Bend", "More or less curved")] = 0.04
    side_bend: Annotated[Share, about("Side Bend", "Curved out of its plane")] = 0.02
    hook: Annotated[Share, about("Hook", "Curved more at one end than at the other")] = 0.02
    taper: Annotated[Share, about("Taper", "Thicker at one end than at the other")] = 0.1
    belly: Annotated[Share, about("Belly", "Thicker in the middle than at the ends")] = 0.05
    neck: Annotated[Share, about("Neck", "The stem end's angle, length and girth")] = 0.0
    twist_deg: Annotated[
        float, Meta(ge=0, le=90), about("Twist (°)", "Of each end about the axis")
    ] = 5.0
    wobble: Annotated[Share, about("Wobble", "Smooth, irregular lumps")] = 0.02
    offset: Annotated[Share, about("Limit", "The farthest that a lattice point may move")] = 0.25

    def following(self, reach: float) -> "Bounds":
        """For a category whose examples say how it varies, and move points by `reach` at most."""
        kept = {
            "size": self.size,
            "wobble": self.wobble,
            "offset": min(1.0, max(self.offset, 1.5 * reach)),
        }
        return Bounds(**dict.fromkeys(self.__struct_fields__, 0.0) | kept)
