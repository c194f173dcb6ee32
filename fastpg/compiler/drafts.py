"""Has Numba stop at LLVM code, for functions that only other compiled functions call.

Left alone, it optimises each function together with all that it calls, and makes machine code of
that. A helper three calls deep would go through both four times. A kernel needs them once.
"""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

Stages = Mapping[type, Sequence[type]]  # for some of Numba's stages, those that take their place


class Draft(JITCodeLibrary):  # type: ignore[misc]
    """A function's code, with that of its callees linked in."""

    _is_loaded = False

    @property
    def codegen(self) -> object:
        return SimpleNamespace(set_env=self._set_environment)

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        """Only a function that is passed around as a value needs machine code of its own."""
        self._ensure_finalized()
        if not any(function.name == name for function in self.get_defined_functions()):
            return 0
        self._load()
        return int(super().get_pointer_to_function(name))

    def _set_environment(self, name: str, environment: object) -> None:
        """Code reads it to make Python objects, as when it raises with a run-time value."""
        if self.get_llvm_str().count(name) > 1:
            self._load()
            self._codegen.set_env(name, environment)

    def _load(self) -> None:
        if not self._is_loaded:
            self._is_loaded = True
            super()._optimize_final_module()
            super()._finalize_final_module()

    def optimized(self, prepare: Callable[[llvm.ModuleRef], None]) -> llvm.ModuleRef:
        """The code after `prepare` and Numba's optimisations. The draft is used up."""
        self._ensure_finalized()
        prepare(self._final_module)
        super()._optimize_final_module()
        if any(function.name == "NRT_decref" for function in self._final_module.functions):
            super()._optimize_final_module()  # reference counts, now pruned, were in the way
        return self._final_module


def drafting(compiler: type = Compiler, replaced: Stages | None = None) -> type:
    """A Numba compiler class that makes drafts."""

    class Drafting(compiler):  # type: ignore[misc]
        def define_pipelines(self) -> object:
            state, pipelines = self.state, super().define_pipelines()
            state.library = Draft(state.targetctx.codegen(), state.func_id.func_qualname)
            for pipeline in pipelines:
                pipeline.passes = [
                    (replacement, description)
                    for stage, description in pipeline.passes
                    for replacement in (replaced or {}).get(stage, [stage])
                ]
                pipeline.finalize()
            return pipelines

    return Drafting
