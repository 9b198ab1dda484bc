"""The base of all settings objects, and the value types that they share."""

from typing import Annotated

from msgspec import Meta, Struct

Share = Annotated[float, Meta(ge=0, le=1)]
Axis = Annotated[str, Meta(pattern="^[xyz]$")]


class Settings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Immutable, and checked against its annotations whenever it is read."""


def about(label: str, description: str) -> Meta:
    """A setting's label and tooltip in Blender."""
    return Meta(title=label, description=description)
