"""Progress on standard error: a bar on a terminal, plain lines anywhere else. It is never silent for long."""

import sys
import threading
import time
from typing import Any, Self

from tqdm import tqdm

from raypipe.display import printable, size
from raypipe.manifest.records import Unit

_LINE_SECONDS = 10.0
_BAR_SECONDS = 0.5


class Progress:
    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._on_terminal = enabled and sys.stderr.isatty()
        self._bar: Any = None
        self._stage = ""
        self._since = self._last_line = time.monotonic()
        self._total_units = self._total_bytes = self._units = self._bytes = self._tokens = 0
        self._closed = threading.Event()
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        if self._enabled:
            threading.Thread(target=self._tick, name="raypipe-progress", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._close_bar()

    def say(self, message: str) -> None:
        self._last_line = time.monotonic()
        if self._enabled:
            tqdm.write(printable(message), file=sys.stderr)

    def stage(self, name: str) -> None:
        """Begin a step of unknown length. It is mentioned only if it lasts."""
        with self._lock:
            self._stage, self._since, self._total_units = name, time.monotonic(), 0

    def start(self, units: int, input_bytes: int) -> None:
        with self._lock:
            self._total_units, self._total_bytes, self._since = units, input_bytes, time.monotonic()
            self._units = self._bytes = self._tokens = 0
            if self._on_terminal:
                self._bar = tqdm(
                    total=max(1, input_bytes),
                    bar_format="{percentage:3.0f}% |{bar}| {desc}",
                    dynamic_ncols=True,
                )
            self._show()

    def advance(self, unit: Unit) -> None:
        with self._lock:
            self._units += 1
            self._bytes += sum(part.bytes for part in unit.parts)
            self._tokens += sum(shard.tokens for shard in unit.shards)

    def finish(self) -> None:
        with self._lock:
            self._show()
            self._close_bar()
            self.stage("Finishing")

    def _close_bar(self) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.close()
                self._bar = None

    def _tick(self) -> None:
        while not self._closed.wait(_BAR_SECONDS):
            with self._lock:
                if self._bar is not None or time.monotonic() - self._last_line >= _LINE_SECONDS:
                    self._show()

    def _show(self) -> None:
        elapsed = time.monotonic() - self._since
        if not self._total_units:
            self.say(f"{self._stage} ({tqdm.format_interval(elapsed)})")
            return
        rate = self._bytes / max(elapsed, 1e-9)
        left = tqdm.format_interval((self._total_bytes - self._bytes) / rate) if rate else "?"
        tokens = tqdm.format_sizeof(self._tokens) if self._tokens >= 1000 else self._tokens
        figures = f"{rate / 1e6:.1f} MB/s, {tokens} tokens, {left} left"
        if self._bar is not None:
            self._bar.n = self._bytes
            self._bar.set_description_str(f"{size(self._bytes)} of {size(self._total_bytes)}, {figures}")
        elif not self._on_terminal:
            done = (
                f"{self._units}/{self._total_units} units, {size(self._bytes)} of {size(self._total_bytes)}"
            )
            self.say(f"{self._bytes / max(1, self._total_bytes):4.0%} {done}, {figures}")
