# TEMPORARY
from unsupervised_core.modalities.text.cleaning import Cleaner  # noqa: F401
