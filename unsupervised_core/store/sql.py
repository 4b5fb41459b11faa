"""TEMPORARY"""

from unsupervised_core.engine.sql import connect as connect
from unsupervised_core.engine.sql import query as query
