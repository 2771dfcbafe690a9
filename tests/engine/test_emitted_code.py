"""The micro-kernel's inner loop, as LLVM emits it for processors that the tests cannot run on."""

import re
from collections import Counter

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
from llvmlite import ir
from numba.core.registry import cpu_target

from fastgm.data import as_rows
from fastgm.simd import microkernels
from fastgm.simd.processor import GROUP, INSTRUCTION_SETS
from fastgm.simd.strips import load, minimum, store
from fastgm.tiles.formats import Format
from fastgm.tiles.frame import frame_of
from fastgm.tiles.packing import Packing

# LLVM's name for each processor, and the instruction set that it gets.
PROCESSORS = {
    "haswell": "AVX2",
    "znver2": "AVX2",
    "znver3": "AVX2",
    "alderlake": "AVX2 VNNI",
    "sierraforest": "AVX2 VNNI",
    "skylake-avx512": "AVX-512",
    "cascadelake": "AVX-512 VNNI",
    "icelake-server": "AVX-512 VNNI",
    "sapphirerapids": "AVX-512 VNNI",
    "znver4": "AVX-512 VNNI",
    "cortex-a72": "NEON",
    "neoverse-n1": "NEON dot product",
    "neoverse-v1": "NEON dot product",
    "neoverse-v2": "NEON dot product",
    "apple-m1": "NEON dot product",
}
SETS = {instructions.name: instructions for instructions in INSTRUCTION_SETS}


def assembly(processor, dtype, monkeypatch):
    instructions = SETS[PROCESSORS[processor]]
    monkeypatch.setattr(microkernels, "INSTRUCTIONS", instructions)
    monkeypatch.setattr(
        microkernels, "WIDTH", instructions.register_bits // 32 * instructions.registers_per_row
    )
    rows = np.eye(8)
    packed = Packing(Format("float32"), frame_of(rows, centred=False)).rows(as_rows(rows, "rows"))
    block, index = numba.typeof(packed._replace(values=rows.astype(dtype))), numba.int64
    signature = numba.void(block, block, index, index, numba.float32[:, ::1], index)
    context, module = cpu_target.target_context, ir.Module()
    kinds = [context.get_value_type(kind) for kind in signature.args]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds), "microkernel")
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    emitter = microkernels.Emitter(context, builder, signature, function.args)
    emitter.emit(emitter.dot_step.emit if emitter.dot_step else microkernels._squared_difference)
    builder.ret_void()

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module.triple = f"{'aarch64' if 'neon' in instructions.features else 'x86_64'}-unknown-linux-gnu"
    try:
        machine = llvm.Target.from_triple(module.triple).create_target_machine(cpu=processor, opt=3)
    except RuntimeError:
        pytest.skip(f"this LLVM cannot compile for {module.triple}")
    parsed = llvm.parse_assembly(str(module))
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(parsed, passes)
    return machine.emit_assembly(parsed)


def inner_loop(text):
    """The lines of the longest block that jumps back to its own start."""
    loops = re.findall(r"^(\.LBB\w+):.*\n((?:\t.*\n)*?\t\S+\t.*\1\n)", text, re.MULTILINE)
    return max((body for _, body in loops), key=len).splitlines()


# The instructions that do the arithmetic, each once for every accumulator in every step.
ARITHMETIC = {
    "AVX-512 VNNI": {"int8": ["vpdpbusd"], "int16": ["vpdpwssds"]},
    "AVX2 VNNI": {"int8": ["vpdpbusd"], "int16": ["vpdpwssds"]},
    "AVX-512": {"int16": ["vpmaddwd", "vpaddd"]},
    "AVX2": {"int8": ["vpmaddubsw", "vpaddw"], "int16": ["vpmaddwd", "vpaddd"]},
    "NEON dot product": {"int8": ["sdot"], "float32": ["fsub", "fmla"]},
    "NEON": {"float32": ["fsub", "fmla"]},
}
# Where LLVM's schedule keeps a few registers on the stack: the most accesses to it in one pass of the loop.
SPILLS = {("znver3", "int16"): 4, ("cortex-a72", "float32"): 4}


@pytest.mark.parametrize(
    ("processor", "dtype"), [(name, dtype) for name, kind in PROCESSORS.items() for dtype in ARITHMETIC[kind]]
)
def test_the_inner_loop_is_its_arithmetic_in_registers(processor, dtype, monkeypatch):
    lines = inner_loop(assembly(processor, dtype, monkeypatch))
    counts = Counter(line.replace("{vex}", "").split()[0] for line in lines)
    steps = counts["prefetcht0"] + counts["prfm"]
    arithmetic = ARITHMETIC[PROCESSORS[processor]][dtype]
    accumulators = GROUP * SETS[PROCESSORS[processor]].registers_per_row
    assert [counts[name] for name in arithmetic] == [steps * accumulators] * len(arithmetic)
    # The rest loads the operands and counts.
    assert len(lines) <= steps * (accumulators * len(arithmetic) + 20)
    assert sum(bool(re.search(r"\b(sp|rsp)\b", line)) for line in lines) <= SPILLS.get((processor, dtype), 0)


def test_a_minimum_is_stored_without_a_masked_move():
    @numba.njit
    def lower(held, values):
        store(held, 0, minimum(load(values, 0), load(held, 0)))

    lower(held := np.ones(64, np.float32), np.zeros(64, np.float32))
    assert held[0] == 0 and "vmaskmov" not in lower.inspect_asm(lower.signatures[0])
