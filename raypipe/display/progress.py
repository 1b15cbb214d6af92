"""Progress: a bar where one can be drawn, else plain lines. It is never silent for long."""

import sys
import threading
import time
from typing import Self

from tqdm import tqdm

from raypipe.display import printable, size
from raypipe.display.bars import Bar, bar_kind

_LINE_SECONDS = 10.0
_BAR_SECONDS = 0.5


class Progress:
    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._bar_kind = bar_kind() if enabled else None
        self._bar: Bar | None = None
        self._stage = self._noun = ""
        self._since = self._last_line = time.monotonic()
        self._total_count = self._total_bytes = self._count = self._bytes = self._tokens = 0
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
            self._close_bar()
            self._stage, self._since, self._total_count = name, time.monotonic(), 0

    def start(self, count: int, total_bytes: int, noun: str) -> None:
        with self._lock:
            self._total_count, self._total_bytes, self._noun = count, total_bytes, noun
            self._count = self._bytes = self._tokens = 0
            self._since = time.monotonic()
            self._bar = self._bar_kind() if self._bar_kind else None
            self._show()

    def advance(self, size: int, tokens: int = 0) -> None:
        with self._lock:
            self._count += 1
            self._bytes += size
            self._tokens += tokens

    def finish(self) -> None:
        with self._lock:
            self._show()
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
        if not self._total_count:
            self.say(f"{self._stage} ({tqdm.format_interval(elapsed)})")
            return
        rate = self._bytes / max(elapsed, 1e-9)
        left = tqdm.format_interval((self._total_bytes - self._bytes) / rate) if rate else "?"
        tokens = tqdm.format_sizeof(self._tokens) if self._tokens >= 1000 else self._tokens
        counted = "" if self._noun == "files" else f" {tokens} tokens,"
        amounts = (
            f"{size(self._bytes)} of {size(self._total_bytes)}, {rate / 1e6:.1f} MB/s,{counted} {left} left"
        )
        share = self._bytes / max(1, self._total_bytes)
        if self._bar is not None:
            self._bar.show(share, amounts)
        else:
            self.say(f"{share:4.0%} {self._count}/{self._total_count} {self._noun}, {amounts}")
