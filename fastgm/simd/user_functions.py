"""A user's function of one number, as machine code that a sweep calls through its address.

The sweep itself is then compiled once, and cached, for all such functions. The user's part is never cached.
"""

import hashlib
import math
import operator
import pickle
import re
import types
from collections.abc import Callable
from typing import Any, Self

import numba
import numpy as np
from llvmlite import ir
from numba.core.serialize import cloudpickle
from numba.extending import overload

from fastgm.errors import InputError
from fastgm.jit import inlined
from fastgm.simd.building import INT64, constant, intrinsic
from fastgm.simd.exponential import exp2
from fastgm.simd.processor import WIDTH
from fastgm.simd.strips import Strip, StripType, load, magnitude, maximum, minimum, square_root, store

_SIGNATURE = numba.void(numba.types.CPointer(numba.float64))
_OPTIONS: Any = {"error_model": "numpy"}
LOG2_E = math.log2(math.e)
# Powers up to this, in steps of a half, are multiplied out.
HIGHEST_PLAIN_POWER = 8
# By digest: the machine code, which must outlive every use of its address, and the pickled function.
_loaded: dict[str, tuple[Any, bytes]] = {}


class Address(int):
    """Of code that applies a function to WIDTH float64 values in place. Unpickling compiles it again."""

    # A hash of the compiled code, with every constant and helper that went into it.
    digest: str

    @classmethod
    def of(cls, function: Any) -> Address:
        function = getattr(function, "py_func", function)
        if not isinstance(function, types.FunctionType):
            raise InputError(f"function must be a Python function of the squared distance, not {function!r}")
        code = _compile(function)
        digest = _digest(code.inspect_llvm())
        # A copy is pickled whole, whereas a worker would import the original, perhaps from before an edit.
        twin = types.FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
        )
        _loaded.setdefault(digest, (code, cloudpickle.dumps(twin)))
        return cls._loaded_as(digest)

    @classmethod
    def _loaded_as(cls, digest: str) -> Self:
        address = cls(_loaded[digest][0].address)
        address.digest = digest
        return address

    def __reduce__(self) -> tuple:
        return _arrive, (self.digest, _loaded[self.digest][1])


def _arrive(digest: str, pickled: bytes) -> Address:
    if digest not in _loaded and Address.of(pickle.loads(pickled)).digest != digest:
        raise InputError(
            "a RadialKernel compiles to other code here than where it was made; a module that it uses, "
            "the processor or the version of Numba must differ"
        )
    return Address._loaded_as(digest)


def _compile(function: Callable[[float], float]) -> Any:
    """On whole strips if it uses only what those support, and else one value at a time."""
    body = numba.njit(forceinline=True, **_OPTIONS)(function)

    def on_strip(pointer: Any) -> None:
        values = numba.carray(pointer, WIDTH)
        store(values, 0, body(load(values, 0)))

    def one_by_one(pointer: Any) -> None:
        for lane in range(WIDTH):
            try:
                pointer[lane] = body(pointer[lane])
            except Exception:
                pointer[lane] = math.nan

    try:
        return numba.cfunc(_SIGNATURE, **_OPTIONS)(on_strip)
    except Exception:
        pass
    try:
        numba.njit(**_OPTIONS)(lambda value: body(value)).compile((numba.float64,))
        return numba.cfunc(_SIGNATURE, **_OPTIONS)(one_by_one)
    except Exception as error:
        lines = re.sub(r"\x1b\[\d*m", "", str(error)).splitlines()
        cause = next(
            (line for line in lines if line.strip() and not line.startswith("Failed in")), repr(error)
        )
        raise InputError(
            f"function cannot be compiled: {cause.strip().rstrip('.')}. It must map a float to a float, "
            "with arithmetic, math, NumPy's scalar functions or other functions compiled by Numba"
        ) from None


def _digest(code: str) -> str:
    """Of LLVM IR, without its comments and the names of its symbols, which count what was compiled before."""
    names: dict[str, int] = {}
    code = re.sub(r"(?m)^(;|source_filename).*|\s+; preds.*", "", code)
    code = re.sub(r"_ZN[\w.$]+", lambda found: str(names.setdefault(found[0], len(names))), code)
    return hashlib.sha256(code.encode()).hexdigest()[:16]


@intrinsic
def _exponent_and_mantissa(_: Any, strip: Any) -> Any:
    """Mantissas are within a factor of √2 of 1. Where a logarithm is not finite, the exponent is that."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (values,), words = arguments, ir.VectorType(INT64, WIDTH)
        bits, lowest = builder.bitcast(values, words), int(np.float64(math.sqrt(0.5)).view(np.int64))
        whole = builder.ashr(builder.sub(bits, constant(words, lowest)), constant(words, 52))
        mantissas = builder.bitcast(builder.sub(bits, builder.shl(whole, constant(words, 52))), values.type)
        exponents = builder.sitofp(whole, values.type)
        for test, limit, result in (("==", 0.0, -math.inf), ("==", math.inf, math.inf), ("<", 0.0, math.nan)):
            is_special = builder.fcmp_unordered(test, values, constant(values.type, limit))
            exponents = builder.select(is_special, constant(values.type, result), exponents)
        return context.make_tuple(builder, signature.return_type, [exponents, mantissas])

    return numba.types.UniTuple(strip, 2)(strip), emit


@inlined
def _log(strip: Strip) -> Strip:
    exponent, mantissa = _exponent_and_mantissa(strip)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = ratio * ratio * (1 / 21)
    for odd in range(19, 1, -2):
        series = (series + 1 / odd) * (ratio * ratio)
    return exponent * math.log(2) + 2.0 * ratio * (series + 1.0)


@inlined
def _exp(strip: Strip) -> Strip:
    # The second term is 0, or the NaN that exp2 would lose.
    return exp2(minimum(strip * LOG2_E, 1024.0)) + minimum(0.0, maximum(0.0, strip))


@inlined
def _power(strip: Strip, exponent: float) -> Strip:
    halves = abs(2 * exponent)
    if halves != int(halves) or not 0 < halves <= 2 * HIGHEST_PLAIN_POWER:
        return _exp(_log(strip) * exponent) if halves else minimum(1.0, maximum(strip, 1.0))
    result = square_root(strip) if int(halves) % 2 else strip
    for _ in range((int(halves) - 1) // 2):
        result = result * strip
    return result if exponent > 0 else 1.0 / result


def _support(functions: list[Any], body: Callable[..., Any]) -> None:
    def choose(*arguments: Any) -> Callable[..., Any] | None:
        fits = len(arguments) == body.__code__.co_argcount
        return body if fits and any(isinstance(each, StripType) for each in arguments) else None

    for function in functions:
        overload(function, jit_options=_OPTIONS | {"forceinline": True}, strict=False)(choose)


_support([math.exp, np.exp], lambda strip: _exp(strip))
_support([math.log, np.log], lambda strip: _log(strip))
_support([math.sqrt, np.sqrt], lambda strip: square_root(strip))
_support([abs, math.fabs, np.abs], lambda strip: magnitude(strip))
_support([operator.neg], lambda strip: strip * -1.0)
_support([operator.pow, pow, math.pow, np.power], lambda strip, exponent: _power(strip, exponent))
_support([max, np.maximum], lambda left, right: maximum(left, right))
_support([min, np.minimum], lambda left, right: minimum(left, right))
