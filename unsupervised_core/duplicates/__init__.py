"""Duplicate detection: groups of items that are copies of each other, each with one item to keep.

A duplicate is a copy, so dropping it loses nothing that a person would miss. The vectors only
propose pairs. The items' modality confirms each pair on the content, and in doubt both are kept.

1. `tasks.exact` matches equal items by a hash. The oldest stands for the others from here on.
2. `tasks.candidates` finds the pairs within the threshold in the k-NN graph.
3. `tasks.groups` groups those by leader clustering (`kernels`), and has the modality confirm each
   member. Unlike connected components, this never chains small differences into one group.
4. `tasks.writing` writes the tables `items` and `duplicates`, with the outlier scores.

If a night only adds a few items and the graph is not rebuilt, `tasks.scope` first narrows these
steps to the new items and the groups that they may join. All other files are listed again.

Start with `stage`, which runs these steps. `threshold` chooses the default threshold. `near` runs
the same steps with a looser test, to find the near duplicates that must share a split.
`records` is the manifest's section, and `erase` repairs the groups when items are forgotten.
"""
