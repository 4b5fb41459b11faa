"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.labels.records import Accuracy as Accuracy
from unsupervised_core.labels.records import Choice as Choice
from unsupervised_core.labels.records import LEVEL as LEVEL
from unsupervised_core.labels.records import Model as Model
from unsupervised_core.labels.records import Predictions as Predictions
from unsupervised_core.labels.records import Request as Request
from unsupervised_core.labels.records import Task as Task
from unsupervised_core.labels.records import TypicalError as TypicalError
from unsupervised_core.labels.records import Weights as Weights

__all__ = [
    "Accuracy",
    "Choice",
    "LEVEL",
    "Model",
    "Predictions",
    "Request",
    "Task",
    "TypicalError",
    "Weights",
]
