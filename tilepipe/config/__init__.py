"""Turn a YAML file or a mapping into a frozen, validated `Config`."""

from tilepipe.config.load import load_config, parse_config
from tilepipe.config.model import Config, Run, Source
from tilepipe.config.output import Output
from tilepipe.config.target import Target

__all__ = ["Config", "Output", "Run", "Source", "Target", "load_config", "parse_config"]
