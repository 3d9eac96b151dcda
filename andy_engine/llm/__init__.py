"""Providers, and what they share: the wire format, errors, retries and prices."""
