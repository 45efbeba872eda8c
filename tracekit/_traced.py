"""The `traced` decorator."""

from __future__ import annotations

import sys
from functools import partial, update_wrapper
from types import FunctionType, MethodType

from ._level import Level
from ._native import Channel, check_event, private_range, span

TYPE_CHECKING = False  # typing is slow to import
if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Callable, Generator
    from contextlib import AbstractContextManager
    from typing import Any, TypeVar

    Target = TypeVar("Target")
    Function = Callable[..., Any]
    Opener = Callable[[], AbstractContextManager[object]]


def traced(
    channel: Channel,
    name: str | None = None,
    level: Level = Level.INFO,
    *,
    color: int | None = None,
    category: int | str | None = None,
) -> Callable[[Target], Target]:
    """Record each call as a range, named by `__qualname__` unless a name is given.

    A coroutine or generator is timed from its first resume to its finish.
    """
    check_event(
        "traced", channel, "" if name is None else name, level, color=color, category=category
    )
    extras = {
        key: value for key, value in (("color", color), ("category", category)) if value is not None
    }
    return partial(_decorate, channel, name, level, extras)


def _decorate(
    channel: Channel, name: str | None, level: Level, extras: dict[str, Any], target: Any
) -> Any:
    recipe = (channel, name, level, extras)
    if isinstance(target, classmethod | staticmethod):
        return type(target)(_decorate(*recipe, target.__func__))
    if isinstance(target, type) or not callable(target):
        raise TypeError(f"traced() decorates a function or method, not {target!r}")

    function = _innermost(target)
    if name is None:
        name = getattr(function, "__qualname__", type(function).__qualname__)
    arguments = (channel, name) if level is Level.INFO else (channel, name, level)
    wrap, opener = _choose_wrapper(target)
    wrapper = wrap(target, partial(opener, *arguments, **extras))
    if isinstance(target, FunctionType):
        return update_wrapper(wrapper, target)
    # A subclass of partial, because `inspect` looks through those to tell the kind of function.
    traced_object = update_wrapper(_TracedObject(wrapper), function, updated=())
    vars(traced_object).update(__wrapped__=target, _recipe=recipe)
    if isinstance(target, partial):
        own = vars(target)
        vars(traced_object).update({key: own[key] for key in ("__name__", "__doc__") if key in own})
    return traced_object


def _innermost(target: Any) -> Any:
    while isinstance(target, partial):
        target = target.__wrapped__ if isinstance(target, _TracedObject) else target.func
    return target


def _choose_wrapper(target: Function) -> tuple[Callable[[Function, Opener], Function], Function]:
    import inspect

    if inspect.iscoroutinefunction(target):
        return _wrap_coroutine, span
    if inspect.isasyncgenfunction(target):
        return _wrap_async_generator, private_range
    if inspect.isgeneratorfunction(target):
        return _wrap_generator, private_range
    return _wrap_function, span


class _TracedObject(partial):  # type: ignore[type-arg]
    """A traced callable that is no plain function, such as a partial or an lru_cache."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        target = self.__wrapped__
        binds = hasattr(type(target), "__get__") and not isinstance(target, partial | MethodType)
        return MethodType(self, instance) if binds and instance is not None else self

    def __reduce__(self) -> Any:
        found: Any = sys.modules.get(self.__module__)
        name = vars(self).get("__qualname__", "")
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (_decorate, (*self._recipe, self.__wrapped__))


def _wrap_function(function: Function, open_range: Opener) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with open_range():
            return function(*args, **kwargs)

    return wrapper


def _wrap_coroutine(function: Function, open_range: Opener) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with open_range():
            return await function(*args, **kwargs)

    return wrapper


def _wrap_generator(function: Function, open_range: Opener) -> Function:
    import inspect
    import types

    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with open_range():
            return (yield from function(*args, **kwargs))

    code = getattr(_innermost(function), "__code__", wrapper.__code__)
    return types.coroutine(wrapper) if code.co_flags & inspect.CO_ITERABLE_COROUTINE else wrapper


def _wrap_async_generator(function: Function, open_range: Opener) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with open_range():
            inner = function(*args, **kwargs)
            step = _first_step(inner)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = inner.asend((yield item))
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as error:
                    step = inner.athrow(error)

    return wrapper


def _first_step(inner: AsyncGenerator[Any, Any]) -> Any:
    """Start it unknown to the event loop, which would close it and its wrapper at once."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
