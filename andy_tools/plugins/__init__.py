"""Tools from code that the host did not write, loaded while it runs."""

from andy_tools.plugins.manifest import Plugin, PluginError
from andy_tools.plugins.plugins import Plugins

__all__ = ["Plugin", "PluginError", "Plugins"]
