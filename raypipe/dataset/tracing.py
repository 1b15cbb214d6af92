"""A row as text, with the input record that each document or piece in it came from."""

from functools import cached_property
from itertools import pairwise
from typing import Any

from raypipe.dataset.dataset import Dataset
from raypipe.errors import ConfigError
from raypipe.formats import origins
from raypipe.manifest.records import Shard, Unit
from raypipe.manifest.side_files import records_before
from raypipe.rows import offsets_of, spans
from raypipe.tokenize.reference import Reference, load_reference


class Tracer:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._store, self._version = dataset, dataset._store, dataset._version

    @cached_property
    def _tokenizer(self) -> Reference:
        version = self._version
        return load_reference(version.recipe.tokenizer.kind, self._store.get(version.tokenizer.file))

    def row(self, split: str | None, index: int, max_tokens: int | None = None) -> dict[str, Any]:
        """The split defaults to train, else the first. Only the first `max_tokens` are decoded."""
        dataset = self._dataset
        split = split or ("train" if "train" in dataset else next(iter(dataset)))
        try:
            row = dataset[split][index]
        except IndexError as error:
            raise ConfigError(f"{split}: {error}") from None
        unit, shard, number = self._locate(split, index % len(dataset[split]))
        ids = row["input_ids"][:max_tokens].tolist()
        bounds = pairwise(offsets_of(row["seq_lengths"]).tolist())
        places = self._places(unit, shard, number) or [(None, None)] * len(row["seq_lengths"])
        files = [file for file, _ in places if file] or [part.file for part in unit.parts]
        return {
            "split": split,
            "row": index,
            "source": unit.source,
            "files": list(dict.fromkeys(files)),
            "length": row["length"],
            "input_ids": ids,
            "seq_lengths": row["seq_lengths"].tolist(),
            "pieces": [
                {"start": start, "stop": stop, "file": file, "record": record}
                | {"text": self._tokenizer.decode(ids[start:stop])}
                for (start, stop), (file, record) in zip(bounds, places, strict=True)
            ],
        }

    def _locate(self, split: str, index: int) -> tuple[Unit, Shard, int]:
        own = [(unit, shard) for unit in self._version.units for shard in unit.shards if shard.split == split]
        at, number, _ = next(spans(offsets_of([shard.rows for _, shard in own]), index, index + 1))
        return *own[at], number

    def _places(self, unit: Unit, shard: Shard, number: int) -> list[tuple[str | None, int | None]]:
        """Empty if the shard was stored without its origins."""
        if not shard.origins:
            return []
        found = origins.decode(self._store.get(shard.origins), shard.rows)[number].tolist()
        units = self._version.units
        before = records_before(units)[units.index(unit)]
        return [
            (unit.parts[part].file, before + record) for part, record in map(origins.part_and_number, found)
        ]
