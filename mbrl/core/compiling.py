"""Compiling with numba, and keeping the result on disk."""

import contextlib
import hashlib
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event
from numba.core.caching import FunctionCache

from mbrl.core.progress import report

# numba notices a change only in a function's own file, not in the files of what that calls.
_CALLED = (
    "*/simd.py",
    "*/compiled/*_kernel.py",
    "*/mechanics/equations.py",
    "*/mechanics/*/terms.py",
)
_PATHS = [path for name in _CALLED for path in sorted(Path(__file__).parents[1].glob(name))]
_SOURCE = b"".join(path.read_bytes() for path in _PATHS)
_VERSION = hashlib.sha256(_SOURCE).hexdigest()[:8]


def compiled(function: Any, signature: str | None = None) -> Any:
    """A decorator. The code releases the GIL, and is cached wherever a folder is writable."""
    function.__qualname__ += f"_{_VERSION}"  # this names its cache
    dispatcher: Any = njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _Cache(function)  # as `enable_caching` does
    if signature:
        dispatcher.compile(signature)
        dispatcher.disable_compile()
    return dispatcher


class _Cache(FunctionCache):
    """numba doesn't sync its files, so a power cut can leave them empty, cut short or zeroed."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # a damaged pickle can raise anything
            self.flush()
            return None


class _Announcer(event.Listener):
    """Explains the one long wait. Code that comes from the disk cache sends no event."""

    def on_start(self, _: event.Event) -> None:
        report("Compiling, in the first run only")

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
