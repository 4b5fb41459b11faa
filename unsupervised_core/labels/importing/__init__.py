"""Import labels from a file, and record each with its item.

`command` takes a file through three modules. `reading` finds its ids and labels. `cleaning` undoes
what spreadsheets did to the cells, by the rules in `spelling`. `recording` finds the item that each
row means, and merges the labels with those of the store.
"""
