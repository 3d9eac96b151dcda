"""What the model sees of the journal, and how that is kept small."""
