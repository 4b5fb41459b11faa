"""The names of clusters and themes: automatic ones, and those that people give.

An automatic name is up to three *traits* that set a sample of the cluster's members apart, such as
words, or the values of a table's columns. The items' `Modality` finds and scores the traits.
`stage` samples the members, and `kernels` choose among the traits so that a name lasts, and tells
similar clusters apart. A theme is named in the same way, from a sample of its own.
Under a joint image and text model, the traits are the members' nearest words of a `vocabulary`.
A person's name takes the place of the automatic one, and stays with the cluster's id: `rename`
sets one, and `given` stores and shows them.
"""
