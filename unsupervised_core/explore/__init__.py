"""`unsupervised explore`: the report's page, served over the whole store, and able to change it.

The page is rendered as the report is. Its scripts take their lists from a `source`, which the app
replaces by one that calls the methods of `Browsing`, `Labelling` and `Curation`.

    server      The HTTP server on loopback, and what it refuses. Start here.
    browsing    The page, lists of items, single items, pictures and colours.
    labelling   The queue, pages to confirm, saving, and predictions in the background.
    curation    Names, merges, splits, items to leave out, and exports.
    selection   Evaluates a query, one segment at a time.
    words       Search by words.
    nearest     Search by vector, at a fixed cost.
    fields      The columns to filter and colour by.
    snapshot    The newest commit's columns, in a cache of bounded size.
    worker      The child process that runs the long commands.
    page/       What the app adds to `report/page`.
"""
