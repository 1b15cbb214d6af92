"""The step that web.yaml adds to raypipe's own."""

from typing import Any


def strip_menus(record: dict[str, Any]) -> dict[str, Any] | None:
    """Takes out lines such as "Home | News | Contact", and drops a page that has nothing else."""
    lines = [line for line in record["text"].split("\n") if line.count(" | ") < 2]
    return record | {"text": "\n".join(lines)} if any(lines) else None
