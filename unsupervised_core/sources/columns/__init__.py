"""Parses cells, and infers a table's layout from a sample of its rows.

`cells`, `numbers`, `dates`, `vectors` and `labels` parse one column each. For the inference, start
at `layouts`: `profiles` samples the rows and finds what each column holds, `identifiers` and
`choices` pick the id and the features, and `conventions` finds how their cells are written.
`metadata` picks the time column, and the columns that are profiled.
"""
