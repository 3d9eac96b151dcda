"""The dialog for providers, MCP servers and agent types."""

from andy_engine.cli.full_screen.settings.dialog import SettingsDialog

__all__ = ["SettingsDialog"]
