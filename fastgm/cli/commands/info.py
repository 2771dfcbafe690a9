"""The processor, code paths, threads and caches that fastgm uses here."""

import argparse
import platform
from importlib.metadata import version

import fastgm as gm
from fastgm.cli.output import print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has only the common options."""


def run(arguments: argparse.Namespace) -> None:
    from fastgm.engine.tasks import settings
    from fastgm.features import cache
    from fastgm.jit import cache_folder
    from fastgm.simd.processor import INSTRUCTIONS, PROCESSOR_NAME
    from fastgm.tiles.formats import SCREEN_FORMATS, SUM_FORMATS

    facts = {
        "fastgm": gm.__version__,
        "python": platform.python_version(),
        **{package: version(package) for package in ("numpy", "numba", "llvmlite")},
        "processor": PROCESSOR_NAME,
        "vector_code": INSTRUCTIONS.name,
        "search_formats": ", ".join(format.name for format in SCREEN_FORMATS),
        "sum_formats": ", ".join(format.name for format in SUM_FORMATS),
        "threads": settings.current().thread_count,
        "memory_budget_mb": settings.current().memory_budget // settings.MEGABYTE,
        "cache": str(cache_folder()),
        "cached_functions": len(list(cache_folder().glob("*.nbc"))),
        "feature_cache": str(cache.cache_folder() or "off"),
        "feature_cache_bytes": cache.cache_bytes(),
    }
    if arguments.json:
        return print_json(facts)
    print_table((name.replace("_", " "), value) for name, value in facts.items())
