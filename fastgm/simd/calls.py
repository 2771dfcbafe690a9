"""A call from a sweep to the code of `user_functions`, which is imported only where a user has some."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils

from fastgm.simd.building import FLOAT64, intrinsic, load_from, splat, store_to
from fastgm.simd.processor import WIDTH


@intrinsic
def apply_minus(_: Any, address: Any, strip: Any, scale: Any, offset: Any) -> Any:
    """f(strip × scale) - offset in float64, rounded to the strip's precision at the end."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        doubles, given = ir.VectorType(FLOAT64, WIDTH), arguments[1]
        room = cgutils.alloca_once(builder, FLOAT64, WIDTH)
        store_to(
            builder, room, builder.fmul(builder.fpext(given, doubles), splat(builder, arguments[2], WIDTH))
        )
        function = ir.FunctionType(ir.VoidType(), [room.type]).as_pointer()
        builder.call(builder.inttoptr(arguments[0], function), [room])
        found = builder.fsub(load_from(builder, room, doubles), splat(builder, arguments[3], WIDTH))
        return builder.fptrunc(found, given.type)

    return strip(numba.int64, strip, numba.float64, numba.float64), emit
