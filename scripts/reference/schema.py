"""The JSON Schema of a job's file. It checks keys and types. Only a build checks ranges and combinations."""

from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from reference.keys import SECTIONS, Job, keys_of

Schema = dict[str, Any]

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


def of_job() -> Schema:
    sections = {title: _section(section) for section, (title, _) in SECTIONS.items() if section is not Job}
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A raypipe job"}
    return heading | _section(Job) | {"definitions": sections}


def _section(section: Any) -> Schema:
    properties = {}
    for key in keys_of(section):
        own = {"description": key.description} | ({} if key.default is None else {"default": key.default})
        properties[key.name] = own | {"anyOf": forms(key.type)}
    required = {"required": sorted(section.__required_keys__)} if section.__required_keys__ else {}
    return {"type": "object", "properties": properties, **required, "additionalProperties": False}


def forms(kind: Any) -> list[Schema]:
    """The ways to write a value of this type in a file, which has no way to write a Python object."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        found = [form for each in arguments for form in forms(each)]
        return [form for at, form in enumerate(found) if form not in found[:at]]
    if origin is Literal:
        return [{"enum": list(arguments)}]
    if origin is Sequence:
        return [{"type": "array", "items": {"anyOf": forms(arguments[0])}}]
    if origin is Mapping:
        return [{"type": "object", "additionalProperties": {"anyOf": forms(arguments[1])}}]
    if kind in SECTIONS:
        return [{"$ref": f"#/definitions/{SECTIONS[kind][0]}"}]
    return [{}] if kind is Any else [{"type": _SCALARS[kind]}] if kind in _SCALARS else []
