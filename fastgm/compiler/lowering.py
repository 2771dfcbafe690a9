"""Short IR for what compiled code mostly does: variables, indexing, counting loops, `min` and `max`.

Numba's own means the same, but goes through the stack at every step, and LLVM then has to undo that.
"""

import operator
from collections import Counter
from typing import Any

from numba.core import cgutils, ir, lowering, types
from numba.cpython.builtins import do_minmax
from numba.extending import intrinsic

from fastgm.compiler.access import array_part, element_pointer

ZERO = cgutils.intp_t(0)


def _extreme(comparison: Any) -> Any:
    def extreme(typing: Any, *numbers: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return do_minmax(context, builder, kinds, cgutils.unpack_tuple(builder, arguments[0]), comparison)

        kinds = [types.unliteral(each) for each in numbers]
        return typing.unify_types(*kinds)(types.StarArgTuple.from_types(kinds)), emit

    return intrinsic(extreme)


_EXTREMES = ((min, _extreme(operator.lt)), (max, _extreme(operator.gt)))


def replace_extremes(function: Any) -> None:
    """For `min` and `max`, Numba would compile a function for each combination of types."""
    for statement in _assignments(function):
        for builtin, replacement in _EXTREMES:
            if isinstance(name := statement.value, ir.Global) and name.value is builtin:
                statement.value = ir.Global(name.name, replacement, name.loc)


def _assignments(function: Any) -> list[Any]:
    return [statement for block in function.blocks.values() for statement in block.find_insts(ir.Assign)]


class Lowering(lowering.Lower):
    def _find_singly_assigned_variable(self) -> None:
        # These need no place on the stack. Numba looks only for those that stay within one block.
        assigned = Counter(statement.target.name for statement in _assignments(self.func_ir))
        self._singly_assigned_vars = {name for name, count in assigned.items() if count == 1}
        self._blk_local_varmap: dict[str, Any] = {}

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        if pointer := self._element(array, index):
            self.builder.store(self._cast_var(value, self.typeof(array.name).dtype), pointer)
        else:
            super().lower_setitem(array, index, value, signature)

    def lower_expr(self, result: Any, expression: Any) -> Any:
        shortcut = getattr(self, f"_short_{expression.op}", None)
        return (shortcut and shortcut(result, expression)) or super().lower_expr(result, expression)

    def _short_getitem(self, result: Any, expression: Any) -> Any:
        array = expression.value
        pointer = self._element(
            array, expression.index if expression.op == "getitem" else expression.index_var
        )
        dtype = pointer and self.typeof(array.name).dtype
        return pointer and self.context.cast(self.builder, self.builder.load(pointer), dtype, result)

    _short_static_getitem = _short_getitem

    def _short_getattr(self, result: Any, expression: Any) -> Any:
        if expression.attr == "itemsize" and isinstance(
            kind := self.typeof(expression.value.name), types.Array
        ):
            # As a constant, it rules out the branches for other number formats.
            return cgutils.intp_t(self.context.get_abi_sizeof(self.context.get_data_type(kind.dtype)))
        return self._shape(expression.value) if expression.attr == "shape" else None

    def _short_call(self, result: Any, expression: Any) -> Any:
        is_len = getattr(self.typeof(expression.func.name), "typing_key", None) is len
        shape = is_len and self._shape(expression.args[0])
        return shape and self.context.cast(
            self.builder, self.builder.extract_value(shape, 0), types.intp, result
        )

    def _short_getiter(self, result: Any, expression: Any) -> Any:
        if result != types.range_iter64_type:
            return None
        start, stop, step = cgutils.unpack_tuple(self.builder, self.loadvar(expression.value.name))
        counter = cgutils.alloca_once(self.builder, start.type)
        self.builder.store(start, counter)
        # Numba's iterator ends with the number of steps left, which is not needed.
        return cgutils.make_anonymous_struct(self.builder, [counter, stop, step, counter])

    def _short_iternext(self, result: Any, expression: Any) -> Any:
        if self.typeof(expression.value.name) != types.range_iter64_type:
            return None
        builder = self.builder
        counter, stop, step = cgutils.unpack_tuple(builder, self.loadvar(expression.value.name), 3)
        value = builder.load(counter)
        builder.store(builder.add(value, step, flags=["nsw"]), counter)
        below, above = (builder.icmp_signed(test, value, stop) for test in "<>")
        goes_on = builder.select(builder.icmp_signed(">", step, ZERO), below, above)
        return cgutils.make_anonymous_struct(builder, [value, goes_on])

    def _shape(self, array: Any) -> Any:
        if not isinstance(kind := self.typeof(array.name), types.Array):
            return None
        return array_part(self.context, self.builder, kind, self.loadvar(array.name), "shape")

    def _element(self, array: Any, index: Any) -> Any:
        """The address of `array[index]`, if that is one number."""
        builder, kind = self.builder, self.typeof(array.name)
        if not (index and isinstance(kind, types.Array) and isinstance(kind.dtype, types.Number)):
            return None
        is_tuple = isinstance(given := self.typeof(index.name), types.BaseTuple)
        if [types.unliteral(each) for each in (given if is_tuple else [given])] != [types.intp] * kind.ndim:
            return None
        shape, value, places = self._shape(array), self.loadvar(index.name), []
        for axis, place in enumerate(
            cgutils.unpack_tuple(builder, value, kind.ndim) if is_tuple else [value]
        ):
            from_the_end = builder.add(place, builder.extract_value(shape, axis))
            places.append(builder.select(builder.icmp_signed("<", place, ZERO), from_the_end, place))
        return element_pointer(self.context, builder, kind, self.loadvar(array.name), places)
