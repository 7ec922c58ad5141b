"""Every reason that status or an Event can give, with who pays for it and what a user can do about it."""

import enum
from dataclasses import dataclass
from typing import Self

from eagerfleet_operator.state.text import recordable


class Payer(enum.Enum):
    """Who pays when a member ends for some reason."""

    # Preemption and the like, and all reasons that are no failure.
    NOBODY = enum.auto()
    # If the member never registered, the job's next pods are delayed, so that they are not created without pause.
    JOB = enum.auto()
    # The task's own failure, which counts towards `backoffLimit`.
    TASK = enum.auto()


_WAIT = "This passes by itself, usually within seconds."
FIX_PROGRAM = "Read the task's last lines and its log, and fix the program."
RECREATE = "A Cluster that has ended stays so: delete it and apply it again."


class Reason(enum.StrEnum):
    """Why something happened. The values are stored in records and shown to users, so none may change."""

    payer: Payer
    advice: str

    def __new__(cls, word: str, payer: Payer = Payer.NOBODY, advice: str = "") -> Self:
        """Makes a member from its word, its payer and its advice."""
        reason = str.__new__(cls, word)
        reason._value_, reason.payer, reason.advice = word, payer, advice
        return reason

    # An engine or a pod failed by itself.
    EXITED = "Exited", Payer.TASK
    SIGNALLED = "Signalled", Payer.TASK
    HUNG = "Hung", Payer.TASK, "Fix what the task waits for. If it was merely slow, raise `progressTimeout`."
    OOM_KILLED = "OOMKilled", Payer.TASK, "Give the job more memory, or have the program use less."
    UNHEALTHY = "Unhealthy", Payer.TASK, "Fix what the template's probe checks, or give the probe more time."
    INIT_FAILED = "InitFailed", Payer.TASK
    CANNOT_START = (
        "CannotStart",
        Payer.TASK,
        "Check that the image has what the job's `engine`, `preload` and `kernels` import.",
    )

    # A member was lost.
    CUT_OFF = "CutOff"
    DELETED = "Deleted"
    EVICTED = "Evicted"
    NODE_LOST = "NodeLost"
    NODE_NOTICE = "NodeNotice"
    GONE = "Gone", Payer.JOB
    KILLED = "Killed", Payer.JOB
    NEVER_REGISTERED = "NeverRegistered", Payer.JOB
    REJECTED = "Rejected", Payer.JOB
    SILENT = "Silent", Payer.JOB
    TERMINATED = "Terminated", Payer.JOB

    # A pod cannot start.
    CONTAINER_CONFIG = (
        "ContainerConfig",
        Payer.JOB,
        "Create the Secret, ConfigMap or volume that the template names, or correct the template.",
    )
    IMAGE_PULL = "ImagePull", Payer.JOB, "Check the job's `image`, and the `imagePullSecrets` of its template."
    NAME_TAKEN = "NameTaken", Payer.JOB, "Rename the Cluster, or remove the object that is in the way."
    POD_SETUP = "PodSetup", Payer.JOB, "Create or free the volume that the kubelet names, or check the node's network."
    QUOTA_EXCEEDED = (
        "QuotaExceeded",
        Payer.JOB,
        "Raise the namespace's ResourceQuota, or ask for fewer tasks, spares or resources.",
    )
    REFUSED = "Refused", Payer.JOB, "Change the job's `template` so that the namespace's admission rules accept it."
    UNSCHEDULABLE = (
        "Unschedulable",
        Payer.JOB,
        "Free or add nodes, or lower the job's `resources` or loosen its template's constraints.",
    )

    # What the operator did or saw.
    ACCEPTED = "Accepted"
    AVOIDING_NODE = "AvoidingNode"
    COORDINATOR_LOST = "CoordinatorLost"
    CUT_SHORT = "CutShort"
    DATA_ORDER = "DataOrder"
    FELL_BACK = "FellBack"
    FINISHED = "Finished"
    HOLDING = "Holding"
    INTERRUPTED = "Interrupted"
    PORT_OPEN = "PortOpen"
    RECOVERED = "Recovered"
    REPLACED = "Replaced"
    RESTARTING = "Restarting"
    RESUMED = "Resumed"
    ROLLED = "Rolled"
    SCALED = "Scaled"
    STARTED_OVER = (
        "StartedOver",
        Payer.NOBODY,
        "Have the script restore its checkpoint, from storage that outlives a pod. `eagerfleet drill` tests that.",
    )
    UNABLE = "Unable"
    UNNEEDED = "Unneeded"
    UP_TO_DATE = "UpToDate"
    UPGRADED = "Upgraded"
    WATCHING = "Watching"

    # The state of a Cluster.
    READY = "Ready"
    QUEUED = "Queued", Payer.NOBODY, "It starts when Kueue admits it. `kubectl describe workloads` tells more."
    SHRUNK = "Shrunk", Payer.NOBODY, "It grows by itself once the missing pods can start. Free or add nodes for them."
    STARTING = "Starting", Payer.NOBODY, _WAIT
    UPDATING = "Updating", Payer.NOBODY, _WAIT
    RESTORING = "Restoring", Payer.NOBODY, _WAIT
    STOPPING = "Stopping", Payer.NOBODY, "Its commands have had SIGTERM, and have their `gracePeriod` to exit."
    LEAVING = "Leaving", Payer.NOBODY, "It goes once its successor is warm and its variables are handed over."
    SUSPENDED = "Suspended", Payer.NOBODY, "Set `spec.suspend` to false."
    BACK_OFF = "BackOff", Payer.NOBODY, FIX_PROGRAM
    CRASH_LOOP = "CrashLoop", Payer.NOBODY, FIX_PROGRAM
    BAD_LINK = (
        "BadLink",
        Payer.NOBODY,
        "Check the network between the two, and any NetworkPolicy. `eagerfleet replace` moves a task.",
    )
    DATA_LOST = (
        "DataLost",
        Payer.NOBODY,
        "Run `eagerfleet reset-lost` to accept the loss, and then restore the keys and variables or make them anew.",
    )
    BRAKING = (
        "Braking",
        Payer.NOBODY,
        "Check the network between the coordinator and the tasks. If they stay silent they are replaced.",
    )
    WORKERS_DISAGREE = "WorkersDisagree", Payer.NOBODY, "Have every worker restore the same checkpoint."
    OUT_OF_TOUCH = "OutOfTouch", Payer.NOBODY, "If it stays silent for `failureTimeout`, it is replaced."
    COORDINATOR_UNAVAILABLE = (
        "CoordinatorUnavailable",
        Payer.NOBODY,
        "If this lasts, check that the operator's pod can reach the coordinator's.",
    )
    COORDINATOR_UNREACHABLE = (
        "CoordinatorUnreachable",
        Payer.NOBODY,
        "Let the operator's pod reach this Cluster's pods on ports 7470 and 7471: check NetworkPolicies and any mesh.",
    )

    # How a Cluster ended.
    SUCCEEDED = "Succeeded"
    BACKOFF_LIMIT_EXCEEDED = "BackoffLimitExceeded", Payer.NOBODY, f"{FIX_PROGRAM} {RECREATE}"
    FINAL_EXIT_CODE = "FinalExitCode", Payer.NOBODY, f"{FIX_PROGRAM} {RECREATE}"
    TASK_FAILED = "TaskFailed", Payer.NOBODY, f"{FIX_PROGRAM} {RECREATE}"
    DEADLINE_EXCEEDED = "DeadlineExceeded", Payer.NOBODY, f"Raise `activeDeadline`. {RECREATE}"
    START_TIMEOUT = (
        "StartTimeout",
        Payer.NOBODY,
        f"Remove what kept the pod from starting, or raise `startTimeout`. {RECREATE}",
    )

    # Why the operator cannot look after a Cluster.
    API_UNAVAILABLE = "ApiUnavailable", Payer.NOBODY, "Repairs resume when the API server answers again."
    CLIENTS_UNKNOWN = (
        "ClientsUnknown",
        Payer.NOBODY,
        "Let the operator list the pods and namespaces that the peer selects, or name the peer by an `ipBlock`.",
    )
    INTERNAL_ERROR = "InternalError", Payer.NOBODY, "The operator tries again. Its log has the traceback to report."
    INVALID_SPEC = (
        "InvalidSpec",
        Payer.NOBODY,
        "Correct the field that is named. Until then, the last good spec stays in force.",
    )
    NODES_UNREADABLE = (
        "NodesUnreadable",
        Payer.NOBODY,
        "Set the chart's `notices.readNodes` to true, which lets the operator list and watch nodes.",
    )
    OPERATOR_UNAVAILABLE = (
        "OperatorUnavailable",
        Payer.NOBODY,
        "Check the operator's pods and their log, and that it watches this namespace.",
    )
    QUEUE_UNAVAILABLE = (
        "QueueUnavailable",
        Payer.NOBODY,
        "Install Kueue and check the queue's settings, or remove the label kueue.x-k8s.io/queue-name.",
    )
    UNCONFIRMED = (
        "Unconfirmed",
        Payer.NOBODY,
        "Check that the coordinator's pod and the operator run, and that you may port-forward to pods.",
    )
    UNREADABLE_RECORD = (
        "UnreadableRecord",
        Payer.NOBODY,
        "Run the release of the operator that wrote the record, or a later one.",
    )
    UPGRADE_NEEDED = (
        "UpgradeNeeded",
        Payer.NOBODY,
        "Save its keys and variables. Set `spec.suspend` to true, wait for the phase Suspended, and set it to false.",
    )


@dataclass(frozen=True, slots=True)
class Cause:
    """A reason, and a sentence about this case of it."""

    reason: Reason
    message: str
    # The end of the task's output, if it failed.
    last_lines: str = ""
    # The Python exception in that, with the place in the user's code.
    exception: str = ""

    def __post_init__(self) -> None:
        # Whatever a task says reaches the record, status, Events and the log through here.
        object.__setattr__(self, "message", recordable(self.message))
        object.__setattr__(self, "last_lines", recordable(self.last_lines))
        object.__setattr__(self, "exception", recordable(self.exception))

    @property
    def is_own(self) -> bool:
        """Whether this is the task's own failure, as opposed to preemption and the like."""
        return self.reason.payer is Payer.TASK


CUT_OFF = Cause(Reason.CUT_OFF, "its node was cut off, so its program was ended")


@dataclass(frozen=True, slots=True)
class Note:
    """Something that happened, for the log and for an Event."""

    reason: Reason
    message: str
    is_warning: bool = False
    recovery_seconds: float | None = None
