"""Checkpoints, from which an interrupted fit resumes."""
