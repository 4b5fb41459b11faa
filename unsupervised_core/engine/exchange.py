"""TEMPORARY: use engine.shuffle.shuffle."""

from unsupervised_core.engine.shuffle import shuffle

exchange = shuffle
