"""Defer the imports that libraries make for features that a fit does not use. They take about 75 MB."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# By package, the prefixes of its imports that become lazy. Each still loads on first use.
LAZY_DEPENDENCIES = {
    "arviz_stats": ("scipy",),
    "cmdstanpy": ("pandas", "tarfile", "tqdm", "urllib"),
    "scipy": ("scipy.optimize._linprog", "scipy.optimize._milp", "scipy.optimize._shgo"),
}

_LOCK = threading.RLock()


def _is_lazy(importer: str | None, imported: str, _fromlist: tuple[str, ...] | None) -> bool:
    return imported.startswith(LAZY_DEPENDENCIES.get((importer or "").partition(".")[0], ()))


@contextmanager
def defer_dependencies() -> Iterator[None]:
    """Apply LAZY_DEPENDENCIES to the imports in this block, and then restore the interpreter's settings."""
    with _LOCK:
        mode, import_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
        sys.set_lazy_imports_filter(_is_lazy)
        sys.set_lazy_imports("all")
        try:
            yield
        finally:
            sys.set_lazy_imports(mode)
            sys.set_lazy_imports_filter(import_filter)
