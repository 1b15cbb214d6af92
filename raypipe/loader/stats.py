"""What a rank has received, and how long it waited for it."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from raypipe.config import LoaderConfig
from raypipe.loader.batches import Tally
from raypipe.loader.shards.streams import Stream, log

_BATCHES_TO_JUDGE, _TALLIES_AT_ONCE = 20, 32
_NOTABLE_SHARE, _NOTABLE_SECONDS = 0.02, 0.5


class LoaderStats:
    def __init__(self, streams: int, config: LoaderConfig, depth: int) -> None:
        self._config, self._depth = config, depth
        self._rows, self._tokens = [0] * streams, [0] * streams
        self._batches = self._timed = self._truncated = self._excluded = self._divided = self._room = 0
        self._starting = self._waited = self._longest_wait = self._training = self._building = 0.0
        self._has_advised = self._has_warned = False
        self._tallies: list[Tally] = []

    def count(self, tally: Tally) -> None:
        """This is part of the trainer's wait, and adding up many tallies at once is quicker."""
        if tally.truncated_tokens and not self._has_warned:
            self._has_warned = True
            log.warning(
                "Some rows are longer than max_seq_len, %d, and lose their ends. "
                'loader.stats["truncated_tokens"] counts the lost tokens. To keep them, raise max_seq_len, '
                "or build the dataset with that length as seq_len, which splits long documents.",
                self._config.max_seq_len,
            )
        self._tallies.append(tally)
        if len(self._tallies) >= _TALLIES_AT_ONCE:
            self._add_up()

    def _add_up(self) -> None:
        tallies, self._tallies = self._tallies, []
        for tally in tallies:
            self._rows = list(map(operator.add, self._rows, tally.rows))
            self._tokens = list(map(operator.add, self._tokens, tally.tokens))
            self._truncated += tally.truncated_tokens
            self._excluded += tally.excluded_tokens
            self._divided += tally.divided_rows
            self._room += tally.room
        self._batches += len(tallies)

    def time_first(self, waited: float) -> None:
        """No depth of prefetch helps the first batch of a pass, so it is counted apart."""
        self._starting += waited

    def time(self, training: float, waited: float, building: float) -> None:
        self._timed += 1
        self._training += training
        self._waited += waited
        self._longest_wait = max(self._longest_wait, waited)
        self._building += building
        if self._waited > _NOTABLE_SECONDS and self._timed >= _BATCHES_TO_JUDGE and not self._has_advised:
            self._advise()

    @property
    def _waiting_share(self) -> float:
        return self._waited / (self._waited + self._training) if self._waited else 0.0

    def _advise(self) -> None:
        """Depth evens out stalls. It cannot help workers that are slower than the trainer on average."""
        workers = self._config.num_workers
        if self._waiting_share < _NOTABLE_SHARE or self._building / max(1, workers) > self._training:
            return
        depth = self._depth + self._longest_wait / (self._training / self._timed)
        remedy = f"prefetch_factor={math.ceil(depth / workers)}" if workers else "num_workers=2"
        log.warning(
            "The trainer has waited for data %.0f%% of the time. To build more batches ahead, set %s.",
            100 * self._waiting_share,
            remedy,
        )
        self._has_advised = True

    def stats(self, streams: Sequence[Stream], epoch_rows: Sequence[int]) -> dict[str, Any]:
        self._add_up()
        rows, tokens, config = sum(self._rows), sum(self._tokens), self._config
        return {
            "batches": self._batches,
            "rows": rows,
            "tokens": tokens,
            "truncated_tokens": self._truncated,
            **({"excluded_tokens": self._excluded} if config.exclude else {}),
            **({"divided_rows": self._divided} if config.sequence_packing and config.has_blocks else {}),
            "fill": tokens / self._room if self._room else None,
            "first_batch_seconds": self._starting,
            "waited_seconds": self._waited,
            "waiting_share": self._waiting_share,
            "streams": {
                stream.name: {
                    "version": stream.version_number,
                    "stored_rows": stream.rows,
                    "epoch_rows": count,
                    "repeat": count / max(1, stream.rows),
                    "rows": own_rows,
                    "tokens": own_tokens,
                    "row_share": own_rows / max(1, rows),
                    "token_share": own_tokens / max(1, tokens),
                }
                for stream, count, own_rows, own_tokens in zip(
                    streams, epoch_rows, self._rows, self._tokens, strict=True
                )
            },
        }
