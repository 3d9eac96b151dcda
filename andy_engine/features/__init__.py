"""Features that attach to an agent as tools, hooks or listeners."""
