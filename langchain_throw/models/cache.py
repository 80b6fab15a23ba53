"""One copy of each model, client and scheduler in the process, for as long as someone holds it."""

import gc
import os
import sys
import threading
from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakValueDictionary

_Key = tuple[type, Hashable]

_resources: WeakValueDictionary[_Key, Any] = WeakValueDictionary()
_locks: dict[_Key, threading.Lock] = {}
_inherited: list[Any] = []


class ModelCache:
    """Keeps loaded what has been asked for through it. All caches draw on the same copies."""

    def __init__(self) -> None:
        self._held: dict[_Key, Any] = {}

    def get[T](self, kind: type[T], name: Hashable, load: Callable[[], T]) -> T:
        # A lock for each key: one model's load must not hold up calls to another.
        with _locks.setdefault(key := (kind, name), threading.Lock()):
            if (resource := _resources.get(key)) is None:
                resource = _resources[key] = load()
            self._held[key] = resource
            return resource

    def release(self) -> None:
        if not self._held:
            return
        held, self._held = self._held, {}
        # A resource with a thread has a `settle`, which waits for it to let go of the others.
        for settle in [each.settle for each in held.values() if hasattr(each, "settle")]:
            settle()
        del held
        gc.collect()
        if memory := sys.modules.get("langchain_throw.runtime.memory"):
            memory.release_cached_memory()

    # What is loaded is no part of a reasoner's value: copies start empty, and all compare equal.
    def __reduce__(self) -> tuple[type[ModelCache], tuple[()]]:
        return ModelCache, ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelCache)


def is_loaded(name: Hashable) -> bool:
    return any(name == each for _, each in list(_resources))


def _after_fork() -> None:
    """A child has none of its parent's threads, so it keeps only what needs none: the weights."""
    _locks.clear()
    for key, resource in list(_resources.items()):
        if not getattr(resource, "survives_fork", False):
            # Collecting it would close connections that the parent is still using.
            _inherited.append(_resources.pop(key))


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
