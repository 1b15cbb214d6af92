"""A progress bar for a terminal, and one for a notebook."""

import sys
from html import escape
from typing import Protocol

from tqdm import tqdm

from raypipe.libraries import if_imported


class Bar(Protocol):
    def show(self, share: float, text: str) -> None: ...

    def close(self) -> None: ...


class TerminalBar:
    def __init__(self) -> None:
        self._bar = tqdm(total=1, bar_format="{percentage:3.0f}% |{bar}| {desc}", dynamic_ncols=True)

    def show(self, share: float, text: str) -> None:
        self._bar.n = share
        self._bar.set_description_str(text)

    def close(self) -> None:
        self._bar.close()


class NotebookBar:
    """Plain HTML that is updated in place. tqdm's own needs widgets, which many front ends lack."""

    def __init__(self) -> None:
        from IPython.display import display

        self._handle = display({"text/plain": ""}, raw=True, display_id=True)

    def show(self, share: float, text: str) -> None:
        text = f"{share:.0%} {text}"
        html = f'<progress value="{share:.4f}" style="width:20em"></progress> {escape(text)}'
        self._handle.update({"text/html": html, "text/plain": text}, raw=True)

    def close(self) -> None:
        pass


def bar_kind() -> type[Bar] | None:
    """None where only plain lines make sense."""
    ipython = if_imported("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return NotebookBar
    return TerminalBar if sys.stderr.isatty() else None
