"""One run: its options, its loop, and the one way to start, resume and end it."""
