# TEMPORARY
from unsupervised_core.modalities.image.decoding import *  # noqa: F403
