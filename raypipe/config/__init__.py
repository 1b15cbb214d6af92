"""A job's settings: what they are (`schema`) and how they are given (`load`)."""

from raypipe.config.load import load_config, parse_overrides
from raypipe.config.schema import (
    Config,
    MdsConfig,
    PackingConfig,
    ParquetConfig,
    RayConfig,
    ReadConfig,
    SourceConfig,
    TokenizerConfig,
)

__all__ = [
    "Config",
    "MdsConfig",
    "PackingConfig",
    "ParquetConfig",
    "RayConfig",
    "ReadConfig",
    "SourceConfig",
    "TokenizerConfig",
    "load_config",
    "parse_overrides",
]
