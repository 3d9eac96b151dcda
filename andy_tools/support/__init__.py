"""Plumbing that knows nothing of tools: text, time, logs, signals, files and processes."""
