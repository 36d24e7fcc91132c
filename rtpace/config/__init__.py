"""The configuration's schema and checks. docs/configuration.md describes every setting."""

from rtpace.config.loading import make_config
from rtpace.config.schema import Config

__all__ = ["Config", "make_config"]
