import signal

from hypothesis import HealthCheck, settings

settings.register_profile(
    "runglass", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("runglass")

# A shell starts a background job with SIGINT ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["testkit.databases", "testkit.fixtures", "testkit.fuzzing", "testkit.tokens"]
