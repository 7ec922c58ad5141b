"""The environment variables by which our processes are configured."""

# Documented for users.
ADDRESS = "EAGERFLEET_ADDRESS"
TOKEN = "EAGERFLEET_TOKEN"
BEAT_FILE = "EAGERFLEET_BEAT_FILE"
LOG_FORMAT = "EAGERFLEET_LOG_FORMAT"

# For the agent: its `AgentConfig` as JSON, a folder that it may write to, and the file for why it could not start.
AGENT_CONFIG = "EAGERFLEET_AGENT"
SCRATCH = "EAGERFLEET_SCRATCH"
LAST_WORDS = "EAGERFLEET_LAST_WORDS"
# For the agent: the private key and the certificate of its server.
IDENTITY = "EAGERFLEET_IDENTITY"
# What the agent starts that file with, to tell its masked words from a program's raw output.
LAST_WORDS_PREFIX = "eagerfleet: "
# What a sidecar writes there when it has the kubelet end the program.
CUT_OFF_WORDS = "eagerfleet: cut off"
# For the agent and the coordinator: the IP address at which others reach it.
HOST = "EAGERFLEET_HOST"
# For the coordinator: the key that signs tokens and, locally, the address to listen on.
KEY = "EAGERFLEET_KEY"
LISTEN = "EAGERFLEET_LISTEN"
# For the operator: the node that it runs on.
NODE = "EAGERFLEET_NODE"
# For a command: which of its starts this is.
INCARNATION = "EAGERFLEET_INCARNATION"
