"""The loop, the two stages and their checkpoints."""
