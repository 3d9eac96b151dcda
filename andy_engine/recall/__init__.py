"""Finding what has left the view. Nothing here is imported until something has."""
