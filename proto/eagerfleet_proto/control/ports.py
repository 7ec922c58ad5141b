"""The ports of our pods."""

COORDINATOR = 7470
AGENT = 7471
METRICS = 7472
# The agent's health check without TLS, which the kubelet's probes do not speak.
HEALTH = 7473
# Nothing listens here, so a refusal shows that the other node's kernel is in reach.
CLOSED = 7474
ENGINE = 2222
FIRST_STABLE = 20000
MAX_STABLE_SLOTS = 512
