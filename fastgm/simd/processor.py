"""The processor that Numba compiles for, and the tile shape that suits it."""

from dataclasses import dataclass

import llvmlite.binding as llvm
from numba.core import codegen, config


@dataclass(frozen=True)
class Level:
    name: str
    features: frozenset[str]
    register_bits: int
    # Six rows of this many accumulators, and their operands, fill the registers.
    registers_per_row: int
    has_int16: bool = False
    has_int8: bool = False


_AVX2 = frozenset({"avx2", "f16c", "fma"})
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
LEVELS = (
    Level("AVX-512 VNNI", _AVX512 | {"avx512vnni"}, 512, 4, has_int16=True, has_int8=True),
    Level("AVX-512", _AVX512, 512, 4, has_int16=True),
    Level("AVX2 VNNI", _AVX2 | {"avxvnni"}, 256, 2, has_int16=True, has_int8=True),
    Level("AVX2", _AVX2, 256, 2, has_int16=True),
    Level("generic", frozenset(), 128, 2),
)


def enabled_features() -> frozenset[str]:
    forced = getattr(config, "CPU_FEATURES", None)
    flags = codegen.get_host_cpu_features() if forced is None else forced
    return frozenset(flag[1:] for flag in flags.split(",") if flag.startswith("+"))


PROCESSOR_NAME: str = getattr(config, "CPU_NAME", None) or llvm.get_host_cpu_name()
LEVEL = next(level for level in LEVELS if level.features <= enabled_features())

# A micro-kernel pairs GROUP rows with WIDTH lanes.
GROUP = 6
WIDTH = LEVEL.register_bits // 32 * LEVEL.registers_per_row
