"""The append-only record of a conversation, and the values in it."""
