from unsupervised_core.blocks.crew import compute

__all__ = ["compute"]
