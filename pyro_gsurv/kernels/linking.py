"""Compiles a helper only as part of the kernels that call it.

Numba optimises each function with everything that it calls, and makes machine code of that. So a helper five calls deep
would be compiled six times. The libraries below override private methods. If those are renamed, they do nothing.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _HelperLibrary(JITCodeLibrary):
    """Holds LLVM's code for other libraries to link in, and makes no machine code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, environment: None)  # which only code called from Python reads


class _KernelLibrary(JITCodeLibrary):
    """Keeps its helpers to itself, so that LLVM knows all their callers and inlines those that have only one."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        super()._optimize_final_module()


class KernelCompiler(Compiler):
    library: type[JITCodeLibrary] = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class HelperCompiler(KernelCompiler):
    library = _HelperLibrary
