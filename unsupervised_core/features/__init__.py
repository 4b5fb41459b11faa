"""Gives every item its vector, embedding only content that the store has not seen.

`stage` packs the matched rows into segments of at most 65,536 items. For each segment, `tasks`
gathers the rows, embeds those that have no stored vector in tasks of about a second, and writes the
segment's two files. `embedding` is the one path from a loaded item to its vector, which `queries`
takes too, for what `new_items` has read.
On a first run `preparation` finds the boilerplate of texts. `signatures` prepares the
search for duplicates, and `codes` learns the shorter vectors of `--reduce`. Start with `stage`.
"""
