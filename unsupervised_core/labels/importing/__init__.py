"""Import labels from a file or from the input's label column, and keep each with its item.

`command` takes a file through these modules in order. `reading` parses it, with `columns` to find
its ids and labels and `annotations` for Label Studio's exports. `cleaning` undoes what spreadsheets
did to the cells, by the rules in `spelling`. `matching` finds the item that each row means, and
`recording` merges the labels with those that the store has. `stage` is the nightly counterpart.
"""
