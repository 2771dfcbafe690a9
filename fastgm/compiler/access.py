"""IR that reads a tuple's fields and finds an array's elements, with no copy on the stack."""

import functools
from typing import Any

from numba.core import cgutils


def member(context: Any, builder: Any, tuple_type: Any, value: Any, name: str) -> Any:
    """A field of a NamedTuple, whether that was passed whole or by address."""
    return context.get_getattr(tuple_type, name)(context, builder, tuple_type, value, name)


def array_part(context: Any, builder: Any, array_type: Any, array: Any, name: str) -> Any:
    """An array's "data", "shape" or "strides"."""
    return context.data_model_manager[array_type].get(builder, array, name)


def element_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """The address of `array[index]`, where the index is an int64, or a tuple or list of them."""
    if not isinstance(index, list):
        index = [index] if index.type == cgutils.intp_t else cgutils.unpack_tuple(builder, index)
    part = functools.partial(array_part, context, builder, array_type, array)
    if array_type.layout != "C":
        distances = map(builder.mul, index, cgutils.unpack_tuple(builder, part("strides")), strict=True)
        return cgutils.pointer_add(builder, part("data"), functools.reduce(builder.add, distances))
    offset = index[0]
    for axis in range(1, len(index)):
        offset = builder.add(builder.mul(offset, builder.extract_value(part("shape"), axis)), index[axis])
    return builder.gep(part("data"), [offset])
