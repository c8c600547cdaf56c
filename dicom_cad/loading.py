"""Keeps the start of a process quick, and its memory small."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_DECODERS = ("gdcm", "jpeg_ls", "pylibjpeg", "openjpeg", "rle")
_OPTIONAL_FOR_PYDICOM = ("numpy", "PIL", "requests", "tqdm")


@contextmanager
def libraries() -> Iterator[None]:
    """For a process's main imports. They leave no garbage, and looking for some would add a tenth."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def leave_out_decoders() -> None:
    """Keeps pydicom from loading 35 MB of decoders, which only a child with limits may use."""
    for module in _DECODERS:
        sys.modules.setdefault(module, None)  # type: ignore[arg-type]


def pydicom_for_headers() -> None:
    """Loads pydicom without what it wants for pixels. Other modules may still import those libraries."""
    hidden = [name for name in (*_DECODERS, *_OPTIONAL_FOR_PYDICOM) if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import pydicom  # noqa: F401
    finally:
        for name in hidden:
            del sys.modules[name]
