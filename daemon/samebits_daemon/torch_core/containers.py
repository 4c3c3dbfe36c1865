"""Makes a tuple, list or mapping again with other items, and keeps its class."""

from collections import defaultdict
from typing import Any, NoReturn


def made_of(kind: Any, items: list[Any] | dict[Any, Any]) -> Any:
    return kind._make(items) if hasattr(kind, "_make") else kind(items)


def with_items(container: Any, items: list[Any] | dict[Any, Any]) -> Any:
    if type(container) is defaultdict:
        return defaultdict(container.default_factory, items)
    return made_of(type(container), items)


def no_default(name: str) -> NoReturn:
    """The `default_factory` of a frozen `defaultdict`, if its own could not be frozen."""
    raise TypeError(
        f"{name} is a defaultdict that lacks this key, and its default_factory cannot be frozen: "
        "use a type such as list, or a function that always returns the same value"
    )
