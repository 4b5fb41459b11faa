# TEMPORARY
from unsupervised_core.modalities.text.matching import normal_form, without_courtesy  # noqa: F401
