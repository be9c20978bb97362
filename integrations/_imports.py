"""Act when a script imports a framework. Importing each beforehand would cost seconds a rank."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_Hook = Callable[[], contextlib.AbstractContextManager[None]]

_hooks: dict[str, list[_Hook]] = {}


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        name = module.__spec__.name
        with contextlib.ExitStack() as stack:
            for hook in _hooks.get(name, ()):
                stack.enter_context(hook())
            self._loader.exec_module(module)
            parent, _, child = name.rpartition(".")
            if parent:  # Python would do this next, but a hook may already need it
                setattr(sys.modules[parent], child, module)


class _Finder:
    """One for all hooks, because every import in the process asks it."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _hooks:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = finder.find_spec(name, path, target)
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _Loader(spec.loader)
                return spec  # type: ignore[no-any-return]
        return None


def around_import(name: str, hook: _Hook) -> None:
    """If the module `name` is imported from now on, run its code inside `hook()`."""
    if not _hooks:
        sys.meta_path.insert(0, _Finder())
    _hooks.setdefault(name, []).append(hook)


def before_import(name: str, action: Callable[[], None]) -> None:
    """Call `action` just before the module `name` runs, if it has not yet."""

    @contextlib.contextmanager
    def hook() -> Iterator[None]:
        action()
        yield

    around_import(name, hook)


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    """Give `action` the module `name` as soon as it has been imported; at once if it already is."""

    @contextlib.contextmanager
    def hook() -> Iterator[None]:
        yield
        action(sys.modules[name])

    if name in sys.modules:
        action(sys.modules[name])
    else:
        around_import(name, hook)
