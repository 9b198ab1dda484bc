"""The base of all settings objects, and the value types that they share."""

from typing import Annotated

from msgspec import Meta, Struct

Share = Annotated[float, Meta(ge=0, le=1)]
Axis = Annotated[str, Meta(pattern="^[xyz]$")]


class Settings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Settings that are immutable, and are checked against their annotations whenever read."""


def described(label: str, description: str) -> Meta:
    """The annotation that gives a setting its short label and its longer description."""
    return Meta(title=label, description=description)
