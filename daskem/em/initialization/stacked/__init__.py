"""The search on a small sample, where all runs of a race take each step together.

There a step of one run costs far more in Python than in arithmetic. `stacks` lays the components of
many runs side by side, `em` iterates them, and `race` decides which of them go on.
"""
