"""An object that lives in a child process, with methods that the type checker can follow."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any, cast

from dicom_cad import loading
from dicom_cad.isolation.child import Child

_made: dict[str, object] = {}


class Remote[Target]:
    """An instance of the class at `path` ("module:Class"), made in the child on first use.

    The parent need not import that class, nor the libraries behind it.
    """

    def __init__(self, child: Child, path: str, *arguments: object) -> None:
        self.child = child
        self._recipe = path, arguments

    def within(self, seconds: float) -> Target:
        """The object, with this time limit on each call of a method."""
        return cast(Target, _Proxy(partial(self.child.call, _invoke, *self._recipe, timeout=seconds)))


class _Proxy:
    def __init__(self, call: Callable[..., object]) -> None:
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., object]:
        return partial(self._call, method)


def _invoke(path: str, recipe: tuple[object, ...], method: str, *arguments: Any, **keywords: Any) -> object:
    if path not in _made:
        with loading.libraries():
            _made[path] = resolve_name(path)(*recipe)
    return getattr(_made[path], method)(*arguments, **keywords)
