"""Turn a store into a training set: pick items, import their labels, predict the rest, and split.

A label travels through these modules, which are best read in this order:

1. `pick` chooses items by active learning, or `audit` draws them at random. `queues` writes them as
   a spreadsheet or as Label Studio tasks, and a person fills in the labels.
2. `importing` reads that file back, finds the item that each row means, and records the label in
   the tables `labels` and `label_history`. `keyed_table` keeps it with its item in later runs.
3. `predict` learns from the labels and writes the table `predictions`, which `audit` measures.
4. `split` assigns every item to train, validation or test, with near duplicates kept together.
5. The package `export`, which `Results.export` calls, takes each item's label and split from
   `current.CurrentLabels.for_training`. It adds the input's columns, less those that `leakage`
   finds, and writes the file.

None of this belongs to one run. Every commit carries it as one record, `records.Work`, which
`summary` puts into words. Each step takes a `context.LabelContext` and a `Work`, and returns a new
`Work`. A command commits its step through `transaction`, and the nightly `stage` brings labels,
splits and predictions up to date with each run's items. It also reads a label column.
"""
