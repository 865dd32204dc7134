"""Split-and-merge EM (Ueda, Nakano, Ghahramani and Hinton, 2000): ways out of a local optimum.

EM cannot carry a component from a region that has too many to one that has too few. A *move* does:
it merges two components, and uses the spare one to split another. This is needed where clusters
are many and of unequal sizes, since no start then gives each of them one component.

`local_search` is the loop. `proposals` estimates what each merge and split would gain, by means of
`refitting` and `cuts`, and `moves` combines the best of them.
"""
