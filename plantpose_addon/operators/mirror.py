"""Blender properties that mirror a settings class, so that a setting is declared only once."""

from collections.abc import Callable
from typing import Any

import bpy
from msgspec import inspect

from .base import absolute

_SEPARATOR = ";"

# Blender 4.5 flags a path that starts with // unless the property says it can take one.
PATH_OPTIONS = {"PATH_SUPPORTS_BLEND_RELATIVE"} if bpy.app.version >= (4, 5) else set()


def path_property(name: str, description: str, subtype: str = "DIR_PATH", **options: Any) -> Any:
    return bpy.props.StringProperty(
        name=name, description=description, subtype=subtype, options=PATH_OPTIONS, **options
    )


def group(settings: type, update: Callable[[Any, Any], None] | None = None) -> Any:
    """A PropertyGroup class with a property for each field that has a label."""
    properties = {
        f.name: _property(f.type.type, f.default, f.type.extra_json_schema, update)
        for f in _fields(settings)
    }
    return type(
        f"PLANTPOSE_PG_{settings.__name__}",
        (bpy.types.PropertyGroup,),
        {"__annotations__": properties},
    )


def read(properties: Any, settings: type) -> dict[str, Any]:
    """The fields as they would stand in a TOML file."""
    values: dict[str, Any] = {}
    for field in _fields(settings):
        kind, value = field.type.type, getattr(properties, field.name)
        if isinstance(kind, inspect.TupleType):
            value = [round(number, 6) for number in value]
        elif isinstance(value, set):
            value = [name for name in field.default if name in value]
        elif isinstance(kind, inspect.VarTupleType):
            value = [
                str(absolute(path, field.name)) for path in value.split(_SEPARATOR) if path.strip()
            ]
        elif isinstance(kind, inspect.StrType) and value:
            value = str(absolute(value, field.name))
        values[field.name] = round(value, 6) if isinstance(value, float) else value
    return values


def write(properties: Any, settings: Any) -> None:
    for field in _fields(type(settings)):
        value = getattr(settings, field.name)
        if isinstance(field.type.type, inspect.VarTupleType):
            value = (
                set(value)
                if isinstance(getattr(properties, field.name), set)
                else _SEPARATOR.join(value)
            )
        setattr(properties, field.name, value)


def _fields(settings: type) -> list[Any]:
    info: Any = inspect.type_info(settings)
    return [field for field in info.fields if isinstance(field.type, inspect.Metadata)]


def _property(kind: Any, default: Any, about: dict[str, str], update: Any) -> Any:
    props = bpy.props
    options: dict[str, Any] = {
        "name": about["title"],
        "description": about["description"],
        "options": set(),
    } | ({"update": update} if update else {})
    if isinstance(kind, inspect.TupleType):
        item: Any = kind.item_types[0]
        make = (
            props.IntVectorProperty
            if isinstance(item, inspect.IntType)
            else props.FloatVectorProperty
        )
        options["description"] += ": from and to"
        return make(size=2, default=default, min=item.ge, max=item.le, **options)
    if isinstance(kind, inspect.IntType):
        return props.IntProperty(default=default, min=kind.ge, max=kind.le, **options)
    if isinstance(kind, inspect.FloatType):
        return props.FloatProperty(
            default=default,
            min=kind.ge,
            max=kind.le,
            subtype="FACTOR" if kind.le == 1 else "NONE",
            **options,
        )
    if isinstance(kind, inspect.BoolType):
        return props.BoolProperty(default=default, **options)
    if isinstance(kind, inspect.LiteralType):
        return props.EnumProperty(items=_items(kind.values), default=default, **options)
    if isinstance(kind, inspect.VarTupleType) and isinstance(kind.item_type, inspect.LiteralType):
        return props.EnumProperty(
            items=_items(default), default=set(default), **options | {"options": {"ENUM_FLAG"}}
        )
    several = (
        f". Separate several with {_SEPARATOR}" if isinstance(kind, inspect.VarTupleType) else ""
    )
    return path_property(about["title"], about["description"] + several, "FILE_PATH")


def _items(names: Any) -> list[tuple[str, str, str]]:
    return [(name, name.capitalize(), "") for name in names]
