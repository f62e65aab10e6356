from hypothesis import HealthCheck, settings

# Seeded and without deadlines, so that a run depends on the code alone.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
