"""Sub-agents: runs of the same loop, whose journals are kept within their parent's."""
