"""The choice of a starting model, on a bounded sample of the rows.

EM only finds the optimum that is nearest to its start, and passes over all rows are costly. So
the effort goes into the start, where it is cheap:

1. `starts` splits the sample into clusters, usually by k-means, and `seeding` turns such clusters
   into a model. With `search=False`, the first of these models is the start.
2. `search` makes many more starts, and `race` runs EM from each on the sample to find the best.
3. `split_merge` then tries to improve the winner by merging and splitting its components.

A model that is too large to race gets its start from `stepwise` EM instead.

`python -m benchmarks.heuristics` measures what each of the heuristics here gains.
"""
