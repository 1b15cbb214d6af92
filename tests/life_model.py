"""What a dataset must hold, as a plain dict of documents. It knows nothing of units, shards or keys."""

import json
import os
from collections import Counter
from dataclasses import dataclass, field
from itertools import count

from tests.town import VOCABULARY, WORDS

FIELDS = ("text", "title")


def words(number, key):
    """Eight words, and other ones for every number and field. Each has four letters, so sizes are equal."""
    own, number = [word for word in WORDS if len(word) == 4], 2 * number + FIELDS.index(key)
    return [own[number // len(own) ** place % len(own)] for place in range(8)]


def ids(number, key):
    return (*map(VOCABULARY.get, words(number, key)), VOCABULARY["</s>"])


@dataclass(eq=False)
class File:
    folder: str
    name: str
    time: int = 0
    # Lists of document numbers. The last is on disk, and the others had the same size and time.
    contents: list = field(default_factory=list)


@dataclass(frozen=True)
class Source:
    folder: str
    key: str = "text"
    spelling: str = ""  # or "-link", to reach the folder through a link


@dataclass(frozen=True)
class Entry:
    """A file as a version holds it."""

    file: File
    key: str
    time: int
    contents: tuple  # it holds one of these


@dataclass
class Forecast:
    entries: dict  # of the next version, by source, folder, spelling and file name
    deleted: list = field(default_factory=list)
    lookalikes: list = field(default_factory=list)  # renamed files, which only their fingerprints give away
    replaced: list = field(default_factory=list)


class Inputs:
    def __init__(self, root):
        self.root, self.files, self.deleted, self._numbers = root, [], [], count(1)
        for folder in "xy":
            (root / folder / "day").mkdir(parents=True)
            (root / f"{folder}-link").symlink_to(root / folder)

    def path(self, file):
        return self.root / file.folder / "day" / file.name

    def new_name(self):
        return f"{next(self._numbers)}.jsonl"

    def write(self, file):
        records = ({key: " ".join(words(number, key)) for key in FIELDS} for number in file.contents[-1])
        self.path(file).write_text("".join(json.dumps(record) + "\n" for record in records))
        os.utime(self.path(file), (file.time, file.time))

    def edit(self, file, size):
        file.time, file.contents = next(self._numbers), [[next(self._numbers) for _ in range(size)]]
        self.write(file)

    def edit_unseen(self, file):
        file.contents.append([next(self._numbers), *file.contents[-1][1:]])
        self.write(file)

    def add(self, folder, size):
        self.files.append(file := File(folder, self.new_name()))
        self.edit(file, size)

    def unlink_links(self, file):
        for link in (self.root / file.folder).glob("*.jsonl"):
            if link.resolve() == self.path(file):
                link.unlink()


def forecast(held, sources, files, policy):
    entries = {
        (name, source.folder, source.spelling, file.name): Entry(
            file, source.key, file.time, tuple(file.contents)
        )
        for name, source in sources.items()
        for file in files
        if file.folder == source.folder
    }
    result = Forecast(dict(entries))
    for place, old in held.items():
        if place in entries:
            result.replaced += [old] * (entries[place].time != old.time)
            continue
        heirs = [
            (other, new)
            for other, new in entries.items()
            if new.file is old.file and (other[0] == place[0] or (other not in held and new.key == old.key))
        ]
        if any((other[1], other[3]) == (place[1], place[3]) for other, _ in heirs):
            result.replaced.append(old)
        elif any(new.time == old.time for _, new in heirs):
            result.lookalikes.append(old)
        else:
            result.deleted.append(old)
            result.entries |= {place: old} if policy == "keep" else {}
    return result


def size(entries):
    return sum(len(entry.contents[0]) for entry in entries)


def expected(entries, source, found):
    """An edit that keeps a file's size and time may or may not have been seen, so `found` settles that."""
    return Counter(
        ids(number, entry.key)
        for place, entry in entries.items()
        if place[0] == source
        for number in next(
            (each for each in entry.contents if ids(each[0], entry.key) in found), entry.contents[-1]
        )
    )
