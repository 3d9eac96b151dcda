"""Playing a stored session to a changed agent."""
