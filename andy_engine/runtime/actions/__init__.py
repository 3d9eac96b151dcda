"""What the loop does at each step: ask the model, run tools, write a checkpoint."""
