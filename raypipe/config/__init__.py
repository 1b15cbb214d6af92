"""A job's settings: what they are (`schema`, `loader`) and how they are given (`load`)."""

from raypipe.config.load import load_config, loader_settings, parse_overrides, plain, with_overrides
from raypipe.config.loader import LoaderConfig, StreamConfig
from raypipe.config.schema import (
    Config,
    MdsConfig,
    PackingConfig,
    ParquetConfig,
    RayConfig,
    ReadConfig,
    SourceConfig,
    TokenizerConfig,
    shared_options,
)

__all__ = [
    "Config",
    "LoaderConfig",
    "MdsConfig",
    "PackingConfig",
    "ParquetConfig",
    "RayConfig",
    "ReadConfig",
    "SourceConfig",
    "StreamConfig",
    "TokenizerConfig",
    "load_config",
    "loader_settings",
    "parse_overrides",
    "plain",
    "shared_options",
    "with_overrides",
]
