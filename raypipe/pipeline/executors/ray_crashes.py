"""Names the input that keeps killing its worker. Ray retries such a task but does not say which it was."""

import json
from typing import Self

from raypipe.errors import RaypipeError
from raypipe.pipeline.tasks import Task

MAX_CRASHES = 4

_NAMESPACE = b"raypipe"


class CrashWatch:
    """Leaves a note in Ray's head while a unit runs. A note that is already there tells of a crash."""

    def __init__(self, run_id: str, task: Task) -> None:
        self._key = f"{run_id}/{task.key}".encode()
        self._place = task.place
        self.count = 0

    def __enter__(self) -> Self:
        from ray.experimental import internal_kv

        if note := internal_kv._internal_kv_get(self._key, namespace=_NAMESPACE):
            self.count, self._place = json.loads(note)
        self._note(self._place)
        return self

    def __exit__(self, *_: object) -> None:
        from ray.experimental import internal_kv

        internal_kv._internal_kv_del(self._key, namespace=_NAMESPACE)

    def _note(self, place: str) -> None:
        from ray.experimental import internal_kv

        note = json.dumps([self.count + 1, place]).encode()
        internal_kv._internal_kv_put(self._key, note, overwrite=True, namespace=_NAMESPACE)

    def on_file(self, name: str) -> None:
        if self.count:  # a request for each file is worth it only after a crash
            self._note(name)

    def check(self) -> None:
        if self.count >= MAX_CRASHES:
            raise RaypipeError(
                f"{self._place}: its worker died {self.count} times, the last time at this file. The usual "
                "cause is too little memory for a very large document. Finished work is kept."
            )
