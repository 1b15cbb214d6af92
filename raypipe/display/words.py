"""Counts, sizes, tables and users' text, as they appear in any message."""

from collections.abc import Iterable, Iterator, Sequence

from tqdm import tqdm

_SHOWN = 5


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    """The same with no tab or line break either, so that it cannot pass for more cells or lines."""
    return text if text.isprintable() else printable(text).replace("\n", "\\n").replace("\t", "\\t")


def size(count: float, unit: str = "B") -> str:
    """1,234,567 gives "1.23 MB"."""
    number = tqdm.format_sizeof(count)
    return f"{number[:-1]} {number[-1]}{unit}" if number[-1].isalpha() else f"{count:.0f} {unit}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def aligned(tables: Sequence[list[list[str]]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*(row for rows in tables for row in rows), strict=True)]
    for rows in tables:
        for name, *cells in rows:
            yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        yield ""


def listed(label: str, total: int, items: Sequence[str]) -> Iterator[tuple[str, str]]:
    for index, item in enumerate(items[:_SHOWN]):
        yield "" if index else label, item
    if total > _SHOWN:
        yield "", f"and {total - _SHOWN:,} more (see --json)"


def labelled(details: Iterable[tuple[str, str]]) -> Iterator[str]:
    return (f"{label:<10} {text}" for label, text in details)
