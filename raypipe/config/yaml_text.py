"""YAML within limits that no real config comes near."""

from typing import Any

import yaml

MAX_BYTES = 16_000_000  # room for 100,000 long URLs

_IDS = "exclude"  # the key of a list of ids
_MAX_DEPTH = 50
_MAX_VALUES = 500_000
_TOO_DEEP = f"it is nested more than {_MAX_DEPTH} deep"


class OversizeError(yaml.MarkedYAMLError):
    """Valid YAML, perhaps, but past a limit."""


def _as_typed(node: yaml.Node) -> None:
    """YAML would make the id 000123 the number 83, which may be another document's id."""
    for item in node.value if isinstance(node, yaml.SequenceNode) else ():
        if isinstance(item, yaml.ScalarNode):
            item.tag = yaml.resolver.Resolver.DEFAULT_SCALAR_TAG


class _Loader(yaml.CSafeLoader):
    root: yaml.Node | None = None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # PyYAML keeps the last of two equal keys, which would silently lose a source.
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f'"{key.value}" is set twice', key.start_mark)
                seen.add(key.value)
        for key, value in node.value:
            if key.value == _IDS and node is self.root:
                _as_typed(value)
        return super().construct_mapping(node, deep)


def parse(text: str | bytes, key: str = "") -> Any:
    """A whole config, or the value of one key."""
    if len(text) > MAX_BYTES:
        raise OversizeError(
            problem=f"it is larger than {MAX_BYTES // 10**6} MB. Name inputs by folder or glob"
        )
    try:
        _check_size(text)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in (error.problem or ""):  # libyaml looks ahead, and has a limit of its own
            raise OversizeError(None, None, _TOO_DEEP, error.problem_mark) from None
        raise
    loader = _Loader(text)
    if not (root := loader.get_single_node()):
        return None
    if key == _IDS:
        _as_typed(root)
    loader.root = None if key else root
    return loader.construct_document(root)


def _check_size(text: str | bytes) -> None:
    """Before anything is built, and with each alias counted as what it stands for."""
    anchors: dict[str | None, tuple[int, int]] = {}  # the values in each, and its depth
    stack: list[tuple[str | None, int]] = []  # what is open: its anchor, and the values before it
    depths, values = [0], 0  # of the deepest value so far in each that is open
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append((event.anchor, values))
            depths.append(0)
            anchors[event.anchor] = (0, _MAX_DEPTH + 1)  # for an alias inside its own anchor
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), depth = stack.pop(), depths.pop() + 1
            anchors[anchor], depths[-1] = (values - before, depth), max(depths[-1], depth)
        elif isinstance(event, yaml.AliasEvent):
            count, depth = anchors.get(event.anchor, (1, 0))
            values, depths[-1] = values + count, max(depths[-1], depth)
        else:
            values += 1
        if len(stack) + depths[-1] > _MAX_DEPTH:
            raise OversizeError(None, None, _TOO_DEEP, event.start_mark)  # type: ignore[arg-type]
        if values > _MAX_VALUES:
            raise OversizeError(
                problem=f"with its aliases spelled out, it has more than {_MAX_VALUES:,} values"
            )
