"""Blender properties that mirror a settings class, so that a setting is declared only once."""

from collections.abc import Iterable
from typing import Any

from bpy.props import (
    BoolProperty,
    EnumProperty,
    FloatProperty,
    FloatVectorProperty,
    IntProperty,
    IntVectorProperty,
)
from bpy.types import PropertyGroup
from msgspec import inspect

from ..core.settings import Settings
from ..scene.authoring.stored_values import DECIMALS
from .base import absolute_path
from .properties import NOT_ANIMATED, Update, file_property

_PATH_SEPARATOR = ";"


def property_group(settings_class: type[Settings], update: Update | None = None) -> Any:
    """A PropertyGroup class with a property for each field that has a label."""
    properties = {
        field.name: _property(field, update) for field in _labelled_fields(settings_class)
    }
    name = f"PLANTPOSE_PG_{settings_class.__name__}"
    return type(name, (PropertyGroup,), {"__annotations__": properties})


def read(properties: PropertyGroup, settings_class: type[Settings]) -> dict[str, Any]:
    """The properties' values as they would stand in a TOML file."""
    return {
        field.name: _document_value(field, getattr(properties, field.name))
        for field in _labelled_fields(settings_class)
    }


def write(properties: PropertyGroup, settings: Settings) -> None:
    """Set the properties from a settings object."""
    for field in _labelled_fields(type(settings)):
        value = getattr(settings, field.name)
        if _holds_choices(field):
            value = set(value)
        elif _holds_paths(field):
            value = _PATH_SEPARATOR.join(value)
        setattr(properties, field.name, value)


def _labelled_fields(settings_class: type[Settings]) -> list[inspect.Field]:
    struct: Any = inspect.type_info(settings_class)
    return [field for field in struct.fields if isinstance(field.type, inspect.Metadata)]


def _value_type(field: inspect.Field) -> Any:
    """A labelled field's type, without the metadata around it."""
    assert isinstance(field.type, inspect.Metadata)
    return field.type.type


def _holds_choices(field: inspect.Field) -> bool:
    """Whether the field is any selection from a fixed set. Its default lists them all."""
    value_type = _value_type(field)
    is_sequence = isinstance(value_type, inspect.VarTupleType)
    return is_sequence and isinstance(value_type.item_type, inspect.LiteralType)


def _holds_paths(field: inspect.Field) -> bool:
    return isinstance(_value_type(field), inspect.VarTupleType) and not _holds_choices(field)


def _document_value(field: inspect.Field, value: Any) -> Any:
    value_type = _value_type(field)
    if isinstance(value_type, inspect.TupleType):
        return [round(number, DECIMALS) for number in value]
    if _holds_choices(field):
        return [name for name in field.default if name in value]
    if _holds_paths(field):
        paths = [path for path in value.split(_PATH_SEPARATOR) if path.strip()]
        return [str(absolute_path(path, field.name)) for path in paths]
    if isinstance(value_type, inspect.StrType) and value:
        return str(absolute_path(value, field.name))
    if isinstance(value, float):
        return round(value, DECIMALS)
    return value


def _property(field: inspect.Field, update: Update | None) -> Any:
    """The Blender property for a field. A field of text is a path."""
    metadata: Any = field.type
    label = metadata.extra_json_schema["title"]
    description = metadata.extra_json_schema["description"]
    value_type = _value_type(field)
    keywords = {
        "name": label,
        "description": description,
        "default": field.default,
        "options": NOT_ANIMATED,
        "update": update,
    }
    if isinstance(value_type, inspect.TupleType):
        keywords["description"] = f"{description}: from and to"
        return _range_property(value_type.item_types[0], keywords)
    if isinstance(value_type, inspect.IntType):
        return IntProperty(min=value_type.ge, max=value_type.le, **keywords)
    if isinstance(value_type, inspect.FloatType):
        subtype = "FACTOR" if value_type.le == 1 else "NONE"
        return FloatProperty(min=value_type.ge, max=value_type.le, subtype=subtype, **keywords)
    if isinstance(value_type, inspect.BoolType):
        return BoolProperty(**keywords)
    if isinstance(value_type, inspect.LiteralType):
        return EnumProperty(items=_enum_items(value_type.values), **keywords)
    if _holds_choices(field):
        keywords["default"] = set(field.default)
        keywords["options"] = {"ENUM_FLAG"}
        return EnumProperty(items=_enum_items(field.default), **keywords)
    if _holds_paths(field):
        return file_property(label, f"{description}. Separate several with {_PATH_SEPARATOR}")
    return file_property(label, description)


def _range_property(limit_type: Any, keywords: dict[str, Any]) -> Any:
    """A pair of numbers, which are a range's lower and upper limit."""
    if isinstance(limit_type, inspect.IntType):
        return IntVectorProperty(size=2, min=limit_type.ge, max=limit_type.le, **keywords)
    return FloatVectorProperty(size=2, min=limit_type.ge, max=limit_type.le, **keywords)


def _enum_items(names: Iterable[Any]) -> list[tuple[str, str, str]]:
    return [(name, name.capitalize(), "") for name in names]
