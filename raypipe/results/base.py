"""A dict whose keys are attributes too, and which shows itself as text or HTML."""

import inspect
from collections import OrderedDict
from operator import methodcaller
from typing import Any, SupportsIndex

import yaml

from raypipe.display import notebook, printable

_EDITED = (LookupError, TypeError, ValueError)  # a caller may change a result, like any dict


class Record(dict[str, Any]):
    """Each annotation of a subclass becomes an attribute that reads the key of its name."""

    def __init_subclass__(cls) -> None:
        for key in inspect.get_annotations(cls):
            setattr(cls, key, property(methodcaller("get", key), doc=f'The value of the key "{key}".'))

    def _text(self) -> str:
        raise NotImplementedError

    def _html(self) -> str:
        return notebook.sentence(self._text())

    def _shown(self) -> str:
        try:
            return printable(self._text())
        except _EDITED:
            return dict.__repr__(self)

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(self._shown())

    def _repr_html_(self) -> str | None:
        try:
            return self._html()
        except _EDITED:
            return None

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if int(protocol) > 2:
            return super().__reduce_ex__(protocol)
        # torch.save pickles with protocol 2, and torch.load refuses a checkpoint with a class of ours in it.
        return OrderedDict, (), None, None, iter(self.items())


class Result(Record):
    def __repr__(self) -> str:
        return self._shown()


for _name in {"Dumper", "SafeDumper", "CDumper", "CSafeDumper"} & vars(yaml).keys():
    getattr(yaml, _name).add_multi_representer(Record, yaml.SafeDumper.represent_dict)
