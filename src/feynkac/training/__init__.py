"""Problem → model: labels, optimiser, budget and checkpoints."""
