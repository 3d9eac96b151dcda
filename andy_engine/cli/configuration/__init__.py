"""Saving models, agent types and MCP servers to the files that people also edit by hand."""

from andy_engine.cli.configuration.files import ConfigurationError
from andy_engine.cli.configuration.providers import save_thinking

__all__ = ["ConfigurationError", "save_thinking"]
