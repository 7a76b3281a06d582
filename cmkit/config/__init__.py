"""The daemon's TOML file."""

from cmkit.config.loading import config_from, load_config
from cmkit.config.schema import AssetConfig, Config, SinkConfig, file_name

__all__ = ["AssetConfig", "Config", "SinkConfig", "config_from", "file_name", "load_config"]
