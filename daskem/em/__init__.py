"""The EM algorithm (Dempster, Laird and Rubin, 1977), arranged so that an iteration is one pass.

Every algorithm here is a *strategy*: it proposes what the next pass should compute, and turns the
results into its next state. It sees no rows but those of a bounded sample. Read in this order:

1. `driver`: the one loop, which runs any strategy.
2. `iteration.plain`: textbook EM as a strategy. The rest of `iteration` makes it faster and safer.
3. `initialization`: how the starting model is chosen, on a sample of the rows.
4. `fit`: a whole fit, which draws the sample, chooses a start and iterates.
"""
