"""The `andy` command. It uses only the public API, and imports the engine only to do work."""
