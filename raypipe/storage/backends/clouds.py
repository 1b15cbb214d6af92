"""The object stores."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from raypipe.errors import ConfigError, describe
from raypipe.libraries import extra_command
from raypipe.storage import s3
from raypipe.storage.backends.base import Backend, FileSystem, Result


class S3(Backend):
    def connect(self, url: str, options: Mapping[str, Any]) -> tuple[FileSystem, str]:
        try:
            fs, path = super().connect(url, options)
        except ImportError as error:
            raise _lacking("s3", error.__cause__ or error) from None
        s3.adjust(fs)
        return fs, path

    def look_up(
        self, fs: FileSystem, path: str, action: Callable[[], Result], if_folder: Result | None
    ) -> Result:
        return s3.look_up(fs, path, action, if_folder)

    def read_with_info(self, fs: FileSystem, path: str, size: int) -> tuple[bytes, dict[str, Any]]:
        return s3.read_with_info(fs, path, size)


@dataclass(frozen=True)
class Optional(Backend):
    """A store whose client comes with an extra. A subclass of that client makes it behave as the others."""

    filesystem: str = ""  # a module of this package, and the class in it

    def connect(self, url: str, options: Mapping[str, Any]) -> tuple[FileSystem, str]:
        module, _, name = self.filesystem.partition(":")
        try:
            kind = getattr(importlib.import_module(f"{__package__}.{module}"), name)
        except ImportError as error:
            raise _lacking(str(self.extra), error) from None
        return kind(**{**kind._get_kwargs_from_urls(url), **options}), kind._strip_protocol(url)


def _lacking(extra: str, error: BaseException) -> ConfigError:
    return ConfigError(
        f"it needs raypipe's extra `{extra}` on every node ({describe(error)}). "
        f"In raypipe's folder, run: {extra_command(extra)}"
    )
