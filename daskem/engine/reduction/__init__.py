"""A pass over a table: reductions are mapped over its leaves, and added in a fixed tree.

The rows are divided four ways, from the largest unit to the smallest:

- A *block* is a chunk of the input, as the user made it (`sources`).
- A *part* is one block, or a run of small blocks, that is read in one go (`tasks`).
- A *leaf* is the rows of one call of a reduction. A part is cut into 2ʲ of them.
- A *task* takes 2ʲ parts, or 2ʲ leaves of one part that is in memory (`plans`).

The tree depends only on the table's shape and chunks. Cores, memory and caching decide only which
of its subtrees become tasks, so they cannot change a bit of the result. Start at `runner`.
"""
