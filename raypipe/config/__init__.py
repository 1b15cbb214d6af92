"""A job's settings: what they are, a section to a module, and how they are given (`load`)."""

from raypipe.config.arguments import job_config
from raypipe.config.load import Override, load_config, loader_settings, parse_overrides, plain, with_overrides
from raypipe.config.loader import LoaderConfig, StreamConfig
from raypipe.config.packing import PackingConfig
from raypipe.config.schema import (
    Config,
    MdsConfig,
    ParquetConfig,
    RayConfig,
    TokenizerConfig,
    shared_options,
)
from raypipe.config.sources import ReadConfig, SourceConfig

__all__ = [
    "Config",
    "LoaderConfig",
    "MdsConfig",
    "Override",
    "PackingConfig",
    "ParquetConfig",
    "RayConfig",
    "ReadConfig",
    "SourceConfig",
    "StreamConfig",
    "TokenizerConfig",
    "job_config",
    "load_config",
    "loader_settings",
    "parse_overrides",
    "plain",
    "shared_options",
    "with_overrides",
]
