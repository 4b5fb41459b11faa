"""TEMPORARY."""

from unsupervised_core.labels.records import Predictions as Predictions
from unsupervised_core.labels.records import Task as Task
