# TEMPORARY
from unsupervised_core.modalities.items import read_items as read  # noqa: F401
