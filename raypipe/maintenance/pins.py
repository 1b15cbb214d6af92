"""A pin keeps a version from `gc`. It has a name, so that several trainers can each hold one."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from raypipe.errors import ConfigError
from raypipe.manifest import layout
from raypipe.manifest.inventory import Inventory
from raypipe.manifest.locks import locked
from raypipe.manifest.store import Store


def pins_of(inventory: Inventory) -> dict[int, list[str]]:
    pins = defaultdict(list)
    for match in inventory.matching(layout.PIN):
        pins[int(match[1])].append(match[2])
    return dict(pins)


def pin(store: Store, number: int | None, name: str, say: Callable[[str], None]) -> dict[str, Any]:
    _check_name(name)
    number = store.version(number).number
    with locked(store.root, "publish", say) as lock:
        store.version(number)  # it may have gone while we waited
        lock.check()
        (store.root / layout.pin(number, name)).write(b"pinned")
    return {"output": str(store.root), "name": name, "versions": [number]}


def unpin(store: Store, number: int | None, name: str) -> dict[str, Any]:
    """Without a number, lifts that name from every version."""
    _check_name(name)
    pins = pins_of(Inventory.of(store.root))
    numbers = sorted(each for each, names in pins.items() if name in names and number in (None, each))
    if not numbers:
        held = "; ".join(f"version {each}: {', '.join(names)}" for each, names in sorted(pins.items()))
        raise ConfigError(
            f'{store.root} has no such pin "{name}"{"" if number is None else f" on version {number}"}. '
            + (f"Name one of its pins ({held})." if held else "None of its versions is pinned.")
        )
    for each in numbers:
        (store.root / layout.pin(each, name)).remove()
    return {"output": str(store.root), "name": name, "versions": numbers}


def _check_name(name: str) -> None:
    if not layout.PIN.fullmatch(layout.pin(1, name)) or len(name) > 100:
        raise ConfigError(
            f'"{name}" cannot name a pin. A pin\'s name has up to 100 letters, digits, underscores, dots and '
            "hyphens, and does not start with a dot or a hyphen."
        )
