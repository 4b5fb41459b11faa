"""Erase items from every run and from people's work: `unsupervised forget`.

This is the one exception to the store's immutable files. They are rewritten under their own paths,
through a redo log (`store.erasure`), so that a kill at any moment leaves a store that opens.

Start with `command`, which makes the three commits. `locate` finds every key, id and hash under
which the store has held the items. `rewrite` then goes through the runs, and calls the `erase`
module of each capability whose files need more than to lose the items' rows. Any other table needs
no code here, as long as it has a column `key`, `id` or `hash`.
"""
