"""The integer dot-product instructions, each as one step of a micro-kernel."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from fastgm.simd.building import call, constant, suffix

# Takes a builder, an accumulator, a register of lanes and a broadcast row; returns the new accumulator.
Step = Callable[[Any, Any, Any, Any], Any]


@dataclass(frozen=True)
class DotStep:
    """Multiplies the integers in each 32-bit word pairwise, and adds the products to the word's total."""

    emit: Step
    # The largest magnitude that an entry may have.
    largest: int
    # Added to every entry of a lane, where the instruction needs that operand unsigned.
    lane_bias: int = 0
    # If not 0, `emit` keeps two int16 totals in each word, and they can take only this many steps.
    narrow_steps: int = 0


def _bits(words: Any) -> int:
    return int(32 * words.type.count)


def _split(builder: Any, bits: int, *registers: Any) -> list[Any]:
    """Registers of words, seen as registers of narrower integers."""
    narrow = ir.VectorType(ir.IntType(bits), _bits(registers[0]) // bits)
    return [builder.bitcast(register, narrow) for register in registers]


@functools.cache
def _accepts(name: str, result: Any, operand: Any) -> bool:
    """Whether this LLVM declares a VNNI intrinsic with these operands; their types have changed."""
    # LLVM checks an intrinsic's types only where it is called.
    source = f"""
        declare {result} @{name}({result}, {operand}, {operand})
        define {result} @probe({result} %sum, {operand} %x) {{
            %out = call {result} @{name}({result} %sum, {operand} %x, {operand} %x)
            ret {result} %out
        }}"""
    try:
        module = llvm.parse_assembly(source)
        module.verify()
        return str(operand) in str(module.get_function(name))
    except RuntimeError, NameError:
        return False


def _vnni(instruction: str, bits: int, builder: Any, total: Any, lanes: Any, row: Any) -> Any:
    name, narrow = f"llvm.x86.avx512.{instruction}.{_bits(total)}", _split(builder, bits, lanes, row)
    operands = narrow if _accepts(name, total.type, narrow[0].type) else (lanes, row)
    return call(builder, name, total.type, total, *operands)


def _pmaddwd(builder: Any, total: Any, lanes: Any, row: Any) -> Any:
    name = "llvm.x86.avx512.pmaddw.d.512" if _bits(total) == 512 else "llvm.x86.avx2.pmadd.wd"
    return builder.add(total, call(builder, name, total.type, *_split(builder, 16, lanes, row)))


def _pmaddubsw(builder: Any, totals: Any, lanes: Any, row: Any) -> Any:
    (halves,) = _split(builder, 16, totals)
    products = call(builder, "llvm.x86.avx2.pmadd.ub.sw", halves.type, *_split(builder, 8, lanes, row))
    return builder.bitcast(builder.add(halves, products), totals.type)


def add_narrow_totals(builder: Any, total: Any, narrow: Any) -> Any:
    """Adds both int16 halves of each word of `narrow` to the word's int32 total."""
    return _pmaddwd(builder, total, narrow, constant(total.type, 0x0001_0001))


def _sdot(builder: Any, total: Any, lanes: Any, row: Any) -> Any:
    operands = _split(builder, 8, lanes, row)
    name = f"llvm.aarch64.neon.sdot.{suffix(total.type)}.{suffix(operands[0].type)}"
    return call(builder, name, total.type, total, *operands)


VPDPBUSD = DotStep(functools.partial(_vnni, "vpdpbusd", 8), largest=127, lane_bias=128)
# No total can saturate. LLVM splits the plain instruction in two for Intel's processors, but not this one.
VPDPWSSDS = DotStep(functools.partial(_vnni, "vpdpwssds", 16), largest=32767)
PMADDWD = DotStep(_pmaddwd, largest=32767)
# Four steps of two products, each at most 90 x 45, fit int16. Widening after every step is slower than int16.
PMADDUBSW = DotStep(_pmaddubsw, largest=45, lane_bias=45, narrow_steps=4)
SDOT = DotStep(_sdot, largest=127)
