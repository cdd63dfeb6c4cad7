"""Lets compiled code pass a record of arrays as one pointer.

Numba passes a named tuple field by field, and an array as seven words or more. A history's records come to hundreds of
words, which every call would copy and every function would have to compile.
"""

from __future__ import annotations

import hashlib
from typing import Any, TypeVar

from numba import types
from numba.core.cgutils import alloca_once_value, gep_inbounds
from numba.core.extending import NativeValue, lower_getattr_generic, models, register_model, typeof_impl, unbox
from numba.core.typing.templates import AttributeTemplate, infer_getattr

T = TypeVar("T", bound=type)


class _Reference(types.Type):
    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(f"&{record}")

    @property
    def key(self) -> Any:
        return self.record

    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        """For symbols' names. Two cached forms of a kernel must not share one, and the full type takes kilobytes."""
        return f"{self.record.instance_class.__name__}_{hashlib.sha256(self.name.encode()).hexdigest()[:16]}", ()


def by_reference(record: T) -> T:
    """For a named tuple that kernels only read fields of: they neither make one nor return one."""

    @typeof_impl.register(record)
    def _(value: Any, context: Any) -> _Reference:
        return _Reference(types.NamedTuple([typeof_impl(field, context) for field in value], record))

    return record


@register_model(_Reference)
class _Pointer(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: _Reference) -> None:
        super().__init__(manager, reference, manager.lookup(reference.record).get_value_type().as_pointer())


@unbox(_Reference)
def _from_python(reference: _Reference, value: Any, c: Any) -> NativeValue:
    """The record lives on the stack of the call from Python."""
    record = c.unbox(reference.record, value)
    return NativeValue(alloca_once_value(c.builder, record.value), record.is_error, record.cleanup)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:  # type: ignore[override]
        return dict(zip(reference.record.fields, reference.record.types, strict=True)).get(name)


@lower_getattr_generic(_Reference)
def _field(context: Any, builder: Any, reference: _Reference, pointer: Any, name: str) -> Any:
    return builder.load(gep_inbounds(builder, pointer, 0, reference.record.fields.index(name)))
