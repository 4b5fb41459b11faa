"""TEMPORARY"""

from unsupervised_core.store.files import Files

write_staged, read_staged = Files.write_ipc, Files.read_ipc
