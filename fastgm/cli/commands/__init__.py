"""Each module has `add_arguments(parser)` and `run(arguments)`; its docstring is the help text.

They reach the library through `fastgm`'s lazy names or import inside `run`, so `--help` is instant.
"""

import importlib
import pkgutil
from types import ModuleType


def all_commands() -> dict[str, ModuleType]:
    return {
        item.name: importlib.import_module(f"{__name__}.{item.name}")
        for item in pkgutil.iter_modules(__path__)
    }
