# TEMPORARY
from unsupervised_core.modalities.text.naming import term_traits as distinctive_terms  # noqa: F401
