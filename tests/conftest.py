import os

from hypothesis import HealthCheck, settings

import unsupervised_core  # noqa: F401  (switches telemetry off before any library loads)

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=30,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
