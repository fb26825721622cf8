"""Compiling with numba, and keeping the result on disk."""

import contextlib
import gc
import hashlib
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from mbrl.core.progress import report

# numba notices a change only in a function's own file, not in the files of what that calls.
_CALLED = (
    "*/simd.py",
    "*/compiled/*_kernel.py",
    "*/mechanics/equations.py",
    "*/mechanics/*/terms.py",
    "*/mechanics/arm/spatial.py",
)
_PATHS = [path for name in _CALLED for path in sorted(Path(__file__).parents[1].glob(name))]
_SOURCE = b"".join(path.read_bytes() for path in _PATHS)
_VERSION = hashlib.sha256(_SOURCE).hexdigest()[:8]


def compiled(function: Any, signature: str | None = None) -> Any:
    """A decorator. The code releases the GIL, and is cached wherever a folder is writable."""
    function.__qualname__ += f"_{_VERSION}"  # this names its cache
    options: Any = {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    dispatcher: Any = njit(**options)(function)
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _Cache(function)  # as `enable_caching` does
    if signature:
        dispatcher.compile(signature)
        dispatcher.disable_compile()
    return dispatcher


class _LinkedLibrary(JITCodeLibrary):
    """Code that runs only inside its callers, and is optimised once, with them.

    numba would optimise it and make machine code of it, and again at each level of calls above it.
    """

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in [
            (self._shared_module, "linkonce_odr"),
            (self._final_module, "available_externally"),  # which isn't emitted
        ]:
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage


class _LinkedCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _LinkedLibrary(self.state.targetctx.codegen(), "linked")
        return super().define_pipelines()


ALLOCATING: Any = {
    "pipeline_class": _LinkedCompiler,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "_nrt": True,
}
"""numba's options for a function that only compiled code calls."""
INTERNAL: Any = ALLOCATING | {"_nrt": False}
"""The same without reference counts, for one that neither makes nor returns an array."""

allocating: Any = njit(**ALLOCATING)
internal: Any = njit(**INTERNAL)
inlined: Any = njit(forceinline=True, **INTERNAL)


class _Cache(FunctionCache):
    """numba doesn't sync its files, so a power cut can leave them empty, cut short or zeroed."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # a damaged pickle can raise anything
            self.flush()
            return None


class _Listener(event.Listener):
    """Explains the one long wait, and pauses the garbage collector, which would add a fifth to it.

    Code that comes from the disk cache sends no event.
    """

    def __init__(self) -> None:
        self._collecting: list[bool] = []  # compilations nest

    def on_start(self, _: event.Event) -> None:
        report("Compiling, in the first run only")
        self._collecting.append(gc.isenabled())
        gc.disable()

    def on_end(self, _: event.Event) -> None:
        if self._collecting.pop():
            gc.enable()


event.register("numba:compile", _Listener())
