"""The terminal that prints into the scrollback, under a prompt."""
