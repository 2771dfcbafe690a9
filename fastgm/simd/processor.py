"""The processor that Numba compiles for, and one descriptor for each instruction set."""

from dataclasses import dataclass, field

import llvmlite.binding as llvm
from numba.core import codegen, config

from fastgm.simd.dot_steps import PMADDUBSW, PMADDWD, SDOT, VPDPBUSD, VPDPWSSDS, DotStep


@dataclass(frozen=True)
class InstructionSet:
    """Everything that the rest of the package knows about a kind of processor."""

    name: str
    # LLVM's names for what the processor must have.
    features: frozenset[str]
    register_bits: int
    # GROUP rows of this many accumulators, and their operands, fill the registers.
    registers_per_row: int
    # By the name of the integer type that they multiply.
    dot_steps: dict[str, DotStep] = field(default_factory=dict)
    converts_float16: bool = True


_AVX2 = frozenset({"avx2", "f16c", "fma"})
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
_VNNI = {"int8": VPDPBUSD, "int16": VPDPWSSDS}
# The first that the processor can run is used.
INSTRUCTION_SETS = (
    InstructionSet("AVX-512 VNNI", _AVX512 | {"avx512vnni"}, 512, 4, _VNNI),
    InstructionSet("AVX-512", _AVX512, 512, 4, {"int16": PMADDWD}),
    InstructionSet("AVX2 VNNI", _AVX2 | {"avxvnni"}, 256, 2, _VNNI),
    InstructionSet("AVX2", _AVX2, 256, 2, {"int8": PMADDUBSW, "int16": PMADDWD}),
    InstructionSet("NEON dot product", frozenset({"neon", "dotprod"}), 128, 4, {"int8": SDOT}),
    InstructionSet("NEON", frozenset({"neon"}), 128, 4),
    InstructionSet("generic", frozenset(), 128, 2, converts_float16=False),
)

PROCESSOR_NAME: str = getattr(config, "CPU_NAME", None) or llvm.get_host_cpu_name()
# LLVM compiles this to `sdot` wherever the processor has it.
_SUM_OF_PRODUCTS = """
    declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
    define i32 @probe(<16 x i8> %bytes) {
        %wide = sext <16 x i8> %bytes to <16 x i32>
        %squares = mul <16 x i32> %wide, %wide
        %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %squares)
        ret i32 %sum
    }"""


def enabled_features() -> frozenset[str]:
    """LLVM's names for the features that Numba compiles with."""
    forced = getattr(config, "CPU_FEATURES", None)
    flags = codegen.get_host_cpu_features() if forced is None else forced
    features = frozenset(flag[1:] for flag in flags.split(",") if flag.startswith("+"))
    if not llvm.get_process_triple().startswith(("aarch64", "arm64")):
        return features
    # On Arm the list leaves out what the processor's name implies, so see what LLVM emits.
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(cpu=PROCESSOR_NAME, features=flags)
    has_sdot = "sdot" in machine.emit_assembly(llvm.parse_assembly(_SUM_OF_PRODUCTS))
    return features | ({"neon", "dotprod"} if has_sdot else {"neon"})


_FEATURES = enabled_features()
INSTRUCTIONS = next(kind for kind in INSTRUCTION_SETS if kind.features <= _FEATURES)

# A micro-kernel pairs GROUP rows with WIDTH lanes.
GROUP = 6
WIDTH = INSTRUCTIONS.register_bits // 32 * INSTRUCTIONS.registers_per_row
