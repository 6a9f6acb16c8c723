"""Classes by value: cloudpickle's way, mended for slots and enumerations."""

import enum
import types
from typing import Any

from cloudpickle import cloudpickle

from queuety_mp.codec import rebuild

_SLOT_KINDS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_MEMBER_MACHINERY = {"_value_", "_name_", "__objclass__", "_sort_order_", "_inverted_"}


def reduce_class(cls: Any, *, tracked: bool) -> tuple[Any, ...]:
    """A `tracked` class is rebuilt once in a process, however many pickles hold it."""
    if isinstance(cls, enum.EnumType):
        return _reduce_enumeration(cls)
    make, arguments, (attributes, extra), *rest = cloudpickle._dynamic_class_reduce(cls)
    meta, name, bases, body, tracker, unused = arguments
    body["__qualname__"] = cls.__qualname__
    if "__slots__" in vars(cls) and not issubclass(cls, tuple):
        # Slots must be there from the start, or instances get a dict that the original lacks.
        body["__slots__"] = cls.__slots__
    attributes = {k: v for k, v in attributes.items() if not _is_slot_of(cls, v)}
    if annotations := own_annotations(cls):
        attributes["__annotations__"] = annotations
    arguments = (meta, name, bases, body, tracker if tracked else None, unused)
    return make, arguments, (attributes, extra), *rest


def own_annotations(obj: Any) -> dict[str, Any]:
    try:
        return dict(obj.__annotations__)
    except (AttributeError, NameError):  # since Python 3.14 they are evaluated on first use
        return {}


def _is_slot_of(cls: type, attribute: object) -> bool:
    return isinstance(attribute, _SLOT_KINDS) and attribute.__objclass__ is cls


def _reduce_enumeration(cls: Any) -> tuple[Any, ...]:
    members = dict(cls.__members__)
    recipes = [(name, m._value_, _data_arguments(cls, m)) for name, m in members.items()]
    options = {"boundary": cls._boundary_} if issubclass(cls, enum.Flag) else {}
    attributes = {
        name: value
        for name, value in vars(cls).items()
        if name not in members and _is_users(name, value) and not _is_slot_of(cls, value)
    }
    attributes["__qualname__"] = cls.__qualname__
    own = {
        name: {k: v for k, v in vars(member).items() if k not in _MEMBER_MACHINERY}
        for name, member in members.items()
    }
    arguments = (type(cls), cls.__name__, cls.__bases__, cls.__module__, options, recipes)
    return rebuild.enumeration, arguments, (attributes, own), None, None, rebuild.fill_enumeration


def _data_arguments(cls: Any, member: Any) -> tuple[Any, ...]:
    """What the mixed-in type, such as `int` or `str`, needs to make the member."""
    arguments = getattr(cls._member_type_, "__getnewargs__", None)
    return tuple(arguments(member)) if arguments else ()


def _is_users(name: str, attribute: object) -> bool:
    if name in ("_missing_", "_generate_next_value_"):
        return getattr(attribute, "__module__", "enum") != "enum"
    reserved = name[0] == name[-1] == "_" and not name.startswith("__")
    return not reserved and name not in ("__new__", "__new_member__", "__annotate_func__")
