"""What a run tells the world: events, results, and the fold that makes both from entries."""
