"""The formats of model files and checkpoints."""
