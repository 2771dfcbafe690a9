"""The steps from a Python function to machine code.

Numba optimises every function three times and makes machine code of it, even if it is only ever inlined.
Here that is done once, for each entry point with all that it calls. Left out are the steps for closures,
comprehensions, `with`, `literally`, branches on `is None`, expressions of whole arrays, and reference counts.
"""

import gc
from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass

from fastgm.compiler.lowering import Lowering, replace_extremes

_READING = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
)
# Each function in Numba's IR, which is the same for every signature.
_read: dict[Any, Any] = {}


class _EntryLibrary(codegen.JITCodeLibrary):
    def add_linking_library(self, library: Any) -> None:
        # Numba's runtime, for reference counts, of which there are none.
        if library.name != "nrt":
            super().add_linking_library(library)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            # The wrapper that unpacks Python's arguments is long, and runs once a call.
            if function.name.startswith("_ZN7cpython"):
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _InnerLibrary(_EntryLibrary):
    """Stays as IR, to be linked into its callers."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage.name == "external":
                function.linkage = "linkonce_odr"
        self._shared_module, self._finalized = self._final_module, True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        # Without machine code, there is no variable to which Numba could write the function's environment.
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen


@register_pass(mutates_CFG=False, analysis_only=True)
class _Read(FunctionPass):
    _name = "fastgm_read"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        function = state.func_id.func
        if function not in _read:
            for step in _READING:
                step().run_pass(state)
            replace_extremes(state.func_ir)
            _read[function] = state.func_ir
        state.func_ir = _read[function].copy()
        state.func_ir.func_id = state.func_id
        return True


@register_pass(mutates_CFG=False, analysis_only=True)
class _Lower(typed_passes.NativeLowering):
    _name = "fastgm_lower"
    lowering_class = Lowering

    def run_pass(self, state: Any) -> bool:
        typed_passes.PreLowerStripPhis()._strip_phi_nodes(state.func_ir)
        return bool(super().run_pass(state))


class EntryCompiler(compiler.Compiler):
    """For functions that Python calls."""

    library_class = _EntryLibrary

    def define_pipelines(self) -> list[Any]:
        pipeline = PassManager("nopython")
        for step in (_Read, typed_passes.NopythonTypeInference, _Lower, typed_passes.NoPythonBackend):
            pipeline.add_pass(step)
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        # Compiling makes millions of objects and little garbage.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                if not gc.get_freeze_count():
                    # This makes them all old without a look at any.
                    gc.freeze()
                    gc.unfreeze()
                gc.enable()


class InnerCompiler(EntryCompiler):
    """For functions that only compiled code calls."""

    library_class = _InnerLibrary
