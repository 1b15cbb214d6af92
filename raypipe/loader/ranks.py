"""Which rank this process is, and of how many."""

import os

from raypipe.config import LoaderConfig
from raypipe.errors import ConfigError
from raypipe.libraries import if_imported


def _from_environment(name: str) -> int | None:
    if not (text := os.environ.get(name, "").strip()):
        return None
    if not text.isdecimal():
        raise ConfigError(
            f'The environment sets {name} to "{text}", which is not a whole number. '
            "Correct it, or pass rank and world_size to the loader."
        )
    return int(text)


def find_rank(config: LoaderConfig) -> tuple[int, int]:
    """What is passed comes first, then torch.distributed, then RANK and WORLD_SIZE."""
    rank, size = config.rank, config.world_size
    if size == 1 and rank is None:
        return 0, 1
    distributed = if_imported("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        found = distributed.get_rank(), distributed.get_world_size()
    elif rank is None or size is None:
        found = _from_environment("RANK"), _from_environment("WORLD_SIZE")
    else:
        found = rank, size
    size = size or found[1] or 1
    if rank is None and size > 1 and (found[0] is None or found[1] != size):
        raise ConfigError(
            f"The world size is {size}, but neither torch.distributed nor RANK and WORLD_SIZE give this "
            f"process's rank among {size}. Pass rank to the loader."
        )
    rank = (found[0] or 0) if rank is None else rank
    if rank >= size:
        raise ConfigError(
            f"rank is {rank}, but world_size is {size}, and ranks count from 0. "
            f"Pass a rank below {size}, or a world_size above {rank}."
        )
    return rank, size
