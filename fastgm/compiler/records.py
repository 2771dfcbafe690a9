"""NamedTuples from Python, which compiled code passes by address.

Numba passes a tuple as all the numbers in it, some two hundred for a sweep, and copies them at each use,
which makes much of the code that there is to compile. A record's fields are read by name, and never change.
"""

import itertools
from typing import Any

import xxhash
from numba.core import cgutils, types
from numba.core.typing import templates
from numba.extending import NativeValue, lower_getattr_generic, models, register_model, unbox

WORD, BYTES, INT64 = 8, cgutils.voidptr_t, cgutils.intp_t
_layouts: dict[Any, list[int]] = {}


class Record(types.Type):
    """Its fields lie one after another, each on a word boundary. Records among them lie in place."""

    def __init__(self, owner: Any, members: tuple[Any, ...]) -> None:
        self.instance_class, self.fields, self.types = owner, owner._fields, members
        super().__init__(f"{owner.__name__}[{', '.join(map(str, members))}]")

    @property
    def key(self) -> Any:
        return self.instance_class, self.types

    @property
    def mangling_args(self) -> Any:
        return f"{self.instance_class.__name__}_{xxhash.xxh3_64_hexdigest(self.name.encode())}", ()


def take_records(entry_point: Any) -> None:
    """Have a dispatcher see the NamedTuples that it is given as records."""
    typeof = entry_point.typeof_pyval
    entry_point.typeof_pyval = lambda value: _by_address(typeof(value))


def _by_address(kind: Any) -> Any:
    if isinstance(kind, types.BaseNamedTuple):
        named: Any = kind
        return Record(named.instance_class, tuple(map(_by_address, named.types)))
    return kind


@register_model(Record)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, record: Record) -> None:
        super().__init__(manager, record, BYTES)


@templates.infer_getattr
class _Fields(templates.AttributeTemplate):
    key = Record

    def generic_resolve(self, record: Record, name: str) -> Any:  # type: ignore[override]
        return dict(zip(record.fields, record.types, strict=True)).get(name)


def _size(context: Any, kind: Any) -> int:
    if isinstance(kind, Record):
        return _offsets(context, kind)[-1]
    return int(context.get_abi_sizeof(context.get_value_type(kind)))


def _offsets(context: Any, record: Record) -> list[int]:
    """Where each field starts, in bytes, and then where the record ends."""
    if record not in _layouts:
        sizes = (_size(context, kind) for kind in record.types)
        _layouts[record] = [0, *itertools.accumulate(size + -size % WORD for size in sizes)]
    return _layouts[record]


def _slot(context: Any, builder: Any, record: Record, address: Any, position: int) -> Any:
    kind, offset = record.types[position], _offsets(context, record)[position]
    slot = builder.gep(address, [INT64(offset)], inbounds=True)
    return (
        slot if isinstance(kind, Record) else builder.bitcast(slot, context.get_value_type(kind).as_pointer())
    )


@lower_getattr_generic(Record)
def _read(context: Any, builder: Any, record: Record, address: Any, name: str) -> Any:
    position = record.fields.index(name)
    slot = _slot(context, builder, record, address, position)
    if isinstance(record.types[position], Record):
        return slot
    value = builder.load(slot)
    # No store to an array can change it, so it need not be read again in a loop.
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@unbox(Record)
def _unbox(record: Record, given: Any, wrapper: Any) -> Any:
    context, builder, python = wrapper.context, wrapper.builder, wrapper.pyapi

    def fill(kind: Any, source: Any, target: Any) -> None:
        if isinstance(kind, Record):
            for position, member in enumerate(kind.types):
                slot = _slot(context, builder, kind, target, position)
                fill(member, python.tuple_getitem(source, position), slot)
        elif isinstance(kind, types.Array):
            # The dispatcher has just checked its type.
            python.numba_array_adaptor(source, builder.bitcast(target, BYTES))
        else:
            builder.store(wrapper.unbox(kind, source).value, target)

    address = builder.bitcast(cgutils.alloca_once(builder, INT64, _size(context, record) // WORD), BYTES)
    fill(record, given, address)
    return NativeValue(address, is_error=python.c_api_error())
