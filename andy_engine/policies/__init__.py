"""Decisions about a run: values and a time in, the next step out. No I/O."""
