from eagerfleet_proto.stubs import coordination_pb2 as _coordination_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Contact(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CONTACT_AWAITED: _ClassVar[Contact]
    CONTACT_HEARD: _ClassVar[Contact]
    CONTACT_QUIET: _ClassVar[Contact]
    CONTACT_SILENT: _ClassVar[Contact]
CONTACT_AWAITED: Contact
CONTACT_HEARD: Contact
CONTACT_QUIET: Contact
CONTACT_SILENT: Contact

class Slot(_message.Message):
    __slots__ = ("job", "index", "member", "address", "incarnation", "agent_address", "node", "loss", "stable_port", "is_leaving", "is_finished", "attempt", "is_held", "failed_at", "exits_counted", "engine", "successor_incarnation", "successor_address", "pauses_lifted", "is_stopping", "is_draining")
    JOB_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    MEMBER_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    AGENT_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    STABLE_PORT_FIELD_NUMBER: _ClassVar[int]
    IS_LEAVING_FIELD_NUMBER: _ClassVar[int]
    IS_FINISHED_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    IS_HELD_FIELD_NUMBER: _ClassVar[int]
    FAILED_AT_FIELD_NUMBER: _ClassVar[int]
    EXITS_COUNTED_FIELD_NUMBER: _ClassVar[int]
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    SUCCESSOR_INCARNATION_FIELD_NUMBER: _ClassVar[int]
    SUCCESSOR_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    PAUSES_LIFTED_FIELD_NUMBER: _ClassVar[int]
    IS_STOPPING_FIELD_NUMBER: _ClassVar[int]
    IS_DRAINING_FIELD_NUMBER: _ClassVar[int]
    job: str
    index: int
    member: str
    address: str
    incarnation: int
    agent_address: str
    node: str
    loss: str
    stable_port: int
    is_leaving: bool
    is_finished: bool
    attempt: int
    is_held: bool
    failed_at: _containers.RepeatedScalarFieldContainer[float]
    exits_counted: int
    engine: str
    successor_incarnation: int
    successor_address: str
    pauses_lifted: int
    is_stopping: bool
    is_draining: bool
    def __init__(self, job: _Optional[str] = ..., index: _Optional[int] = ..., member: _Optional[str] = ..., address: _Optional[str] = ..., incarnation: _Optional[int] = ..., agent_address: _Optional[str] = ..., node: _Optional[str] = ..., loss: _Optional[str] = ..., stable_port: _Optional[int] = ..., is_leaving: bool = ..., is_finished: bool = ..., attempt: _Optional[int] = ..., is_held: bool = ..., failed_at: _Optional[_Iterable[float]] = ..., exits_counted: _Optional[int] = ..., engine: _Optional[str] = ..., successor_incarnation: _Optional[int] = ..., successor_address: _Optional[str] = ..., pauses_lifted: _Optional[int] = ..., is_stopping: bool = ..., is_draining: bool = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("name", "engine", "size", "is_unlisted", "never_restarts", "stops_last", "more_processes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    IS_UNLISTED_FIELD_NUMBER: _ClassVar[int]
    NEVER_RESTARTS_FIELD_NUMBER: _ClassVar[int]
    STOPS_LAST_FIELD_NUMBER: _ClassVar[int]
    MORE_PROCESSES_FIELD_NUMBER: _ClassVar[int]
    name: str
    engine: str
    size: int
    is_unlisted: bool
    never_restarts: bool
    stops_last: bool
    more_processes: int
    def __init__(self, name: _Optional[str] = ..., engine: _Optional[str] = ..., size: _Optional[int] = ..., is_unlisted: bool = ..., never_restarts: bool = ..., stops_last: bool = ..., more_processes: _Optional[int] = ...) -> None: ...

class Settings(_message.Message):
    __slots__ = ("failure_timeout", "backoff_limit", "restarts_together", "node_timeout", "resets", "resume", "max_rollback")
    FAILURE_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    BACKOFF_LIMIT_FIELD_NUMBER: _ClassVar[int]
    RESTARTS_TOGETHER_FIELD_NUMBER: _ClassVar[int]
    NODE_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    RESETS_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    MAX_ROLLBACK_FIELD_NUMBER: _ClassVar[int]
    failure_timeout: float
    backoff_limit: int
    restarts_together: bool
    node_timeout: float
    resets: int
    resume: Resume
    max_rollback: float
    def __init__(self, failure_timeout: _Optional[float] = ..., backoff_limit: _Optional[int] = ..., restarts_together: bool = ..., node_timeout: _Optional[float] = ..., resets: _Optional[int] = ..., resume: _Optional[_Union[Resume, _Mapping]] = ..., max_rollback: _Optional[float] = ...) -> None: ...

class HeldState(_message.Message):
    __slots__ = ("lineage", "position", "digest", "step")
    LINEAGE_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    lineage: str
    position: int
    digest: int
    step: int
    def __init__(self, lineage: _Optional[str] = ..., position: _Optional[int] = ..., digest: _Optional[int] = ..., step: _Optional[int] = ...) -> None: ...

class StateChunk(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class Resume(_message.Message):
    __slots__ = ("lineage", "state", "donor", "donor_address", "is_for_all", "relay", "folder", "reads_folder", "writes_folder")
    LINEAGE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    DONOR_FIELD_NUMBER: _ClassVar[int]
    DONOR_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    IS_FOR_ALL_FIELD_NUMBER: _ClassVar[int]
    RELAY_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    READS_FOLDER_FIELD_NUMBER: _ClassVar[int]
    WRITES_FOLDER_FIELD_NUMBER: _ClassVar[int]
    lineage: str
    state: HeldState
    donor: str
    donor_address: str
    is_for_all: bool
    relay: str
    folder: str
    reads_folder: bool
    writes_folder: bool
    def __init__(self, lineage: _Optional[str] = ..., state: _Optional[_Union[HeldState, _Mapping]] = ..., donor: _Optional[str] = ..., donor_address: _Optional[str] = ..., is_for_all: bool = ..., relay: _Optional[str] = ..., folder: _Optional[str] = ..., reads_folder: bool = ..., writes_folder: bool = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("step", "time", "step_seconds", "saved_step")
    STEP_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    STEP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SAVED_STEP_FIELD_NUMBER: _ClassVar[int]
    step: int
    time: float
    step_seconds: float
    saved_step: int
    def __init__(self, step: _Optional[int] = ..., time: _Optional[float] = ..., step_seconds: _Optional[float] = ..., saved_step: _Optional[int] = ...) -> None: ...

class Stack(_message.Message):
    __slots__ = ("thread", "frames")
    THREAD_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    thread: str
    frames: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, thread: _Optional[str] = ..., frames: _Optional[_Iterable[str]] = ...) -> None: ...

class Stacks(_message.Message):
    __slots__ = ("threads", "samples", "trouble")
    THREADS_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    TROUBLE_FIELD_NUMBER: _ClassVar[int]
    threads: _containers.RepeatedCompositeFieldContainer[Stack]
    samples: _containers.RepeatedCompositeFieldContainer[Stack]
    trouble: str
    def __init__(self, threads: _Optional[_Iterable[_Union[Stack, _Mapping]]] = ..., samples: _Optional[_Iterable[_Union[Stack, _Mapping]]] = ..., trouble: _Optional[str] = ...) -> None: ...

class Activity(_message.Message):
    __slots__ = ("cpu", "memory_bytes", "idle_seconds", "tail")
    CPU_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    IDLE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    TAIL_FIELD_NUMBER: _ClassVar[int]
    cpu: float
    memory_bytes: int
    idle_seconds: float
    tail: str
    def __init__(self, cpu: _Optional[float] = ..., memory_bytes: _Optional[int] = ..., idle_seconds: _Optional[float] = ..., tail: _Optional[str] = ...) -> None: ...

class Training(_message.Message):
    __slots__ = ("first", "previous", "held", "trouble", "unable", "fell_back", "fell_back_in", "following")
    class FirstStep(_message.Message):
        __slots__ = ("incarnation", "resumed_from", "step", "digest", "remark", "time")
        INCARNATION_FIELD_NUMBER: _ClassVar[int]
        RESUMED_FROM_FIELD_NUMBER: _ClassVar[int]
        STEP_FIELD_NUMBER: _ClassVar[int]
        DIGEST_FIELD_NUMBER: _ClassVar[int]
        REMARK_FIELD_NUMBER: _ClassVar[int]
        TIME_FIELD_NUMBER: _ClassVar[int]
        incarnation: int
        resumed_from: str
        step: int
        digest: int
        remark: str
        time: float
        def __init__(self, incarnation: _Optional[int] = ..., resumed_from: _Optional[str] = ..., step: _Optional[int] = ..., digest: _Optional[int] = ..., remark: _Optional[str] = ..., time: _Optional[float] = ...) -> None: ...
    class Repair(_message.Message):
        __slots__ = ("number", "task", "seconds_back", "steps_lost", "seconds")
        NUMBER_FIELD_NUMBER: _ClassVar[int]
        TASK_FIELD_NUMBER: _ClassVar[int]
        SECONDS_BACK_FIELD_NUMBER: _ClassVar[int]
        STEPS_LOST_FIELD_NUMBER: _ClassVar[int]
        SECONDS_FIELD_NUMBER: _ClassVar[int]
        number: int
        task: str
        seconds_back: float
        steps_lost: int
        seconds: float
        def __init__(self, number: _Optional[int] = ..., task: _Optional[str] = ..., seconds_back: _Optional[float] = ..., steps_lost: _Optional[int] = ..., seconds: _Optional[float] = ...) -> None: ...
    class Following(_message.Message):
        __slots__ = ("incarnation", "can_resize", "drained_epoch", "repairs")
        INCARNATION_FIELD_NUMBER: _ClassVar[int]
        CAN_RESIZE_FIELD_NUMBER: _ClassVar[int]
        DRAINED_EPOCH_FIELD_NUMBER: _ClassVar[int]
        REPAIRS_FIELD_NUMBER: _ClassVar[int]
        incarnation: int
        can_resize: bool
        drained_epoch: int
        repairs: _containers.RepeatedCompositeFieldContainer[Training.Repair]
        def __init__(self, incarnation: _Optional[int] = ..., can_resize: bool = ..., drained_epoch: _Optional[int] = ..., repairs: _Optional[_Iterable[_Union[Training.Repair, _Mapping]]] = ...) -> None: ...
    FIRST_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    TROUBLE_FIELD_NUMBER: _ClassVar[int]
    UNABLE_FIELD_NUMBER: _ClassVar[int]
    FELL_BACK_FIELD_NUMBER: _ClassVar[int]
    FELL_BACK_IN_FIELD_NUMBER: _ClassVar[int]
    FOLLOWING_FIELD_NUMBER: _ClassVar[int]
    first: Training.FirstStep
    previous: Progress
    held: HeldState
    trouble: str
    unable: str
    fell_back: str
    fell_back_in: int
    following: Training.Following
    def __init__(self, first: _Optional[_Union[Training.FirstStep, _Mapping]] = ..., previous: _Optional[_Union[Progress, _Mapping]] = ..., held: _Optional[_Union[HeldState, _Mapping]] = ..., trouble: _Optional[str] = ..., unable: _Optional[str] = ..., fell_back: _Optional[str] = ..., fell_back_in: _Optional[int] = ..., following: _Optional[_Union[Training.Following, _Mapping]] = ...) -> None: ...

class MembershipUpdate(_message.Message):
    __slots__ = ("uid", "epoch", "base_epoch", "jobs", "slots", "settings")
    UID_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    BASE_EPOCH_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    uid: str
    epoch: int
    base_epoch: int
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    slots: _containers.RepeatedCompositeFieldContainer[Slot]
    settings: Settings
    def __init__(self, uid: _Optional[str] = ..., epoch: _Optional[int] = ..., base_epoch: _Optional[int] = ..., jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ..., slots: _Optional[_Iterable[_Union[Slot, _Mapping]]] = ..., settings: _Optional[_Union[Settings, _Mapping]] = ...) -> None: ...

class Notice(_message.Message):
    __slots__ = ("update", "peer_key", "neighbourhood")
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    PEER_KEY_FIELD_NUMBER: _ClassVar[int]
    NEIGHBOURHOOD_FIELD_NUMBER: _ClassVar[int]
    update: MembershipUpdate
    peer_key: bytes
    neighbourhood: Neighbourhood
    def __init__(self, update: _Optional[_Union[MembershipUpdate, _Mapping]] = ..., peer_key: _Optional[bytes] = ..., neighbourhood: _Optional[_Union[Neighbourhood, _Mapping]] = ...) -> None: ...

class Neighbourhood(_message.Message):
    __slots__ = ("callers", "coordinator_node", "operator_node", "operator_host")
    CALLERS_FIELD_NUMBER: _ClassVar[int]
    COORDINATOR_NODE_FIELD_NUMBER: _ClassVar[int]
    OPERATOR_NODE_FIELD_NUMBER: _ClassVar[int]
    OPERATOR_HOST_FIELD_NUMBER: _ClassVar[int]
    callers: _containers.RepeatedScalarFieldContainer[str]
    coordinator_node: str
    operator_node: str
    operator_host: str
    def __init__(self, callers: _Optional[_Iterable[str]] = ..., coordinator_node: _Optional[str] = ..., operator_node: _Optional[str] = ..., operator_host: _Optional[str] = ...) -> None: ...

class Surroundings(_message.Message):
    __slots__ = ("client_networks", "coordinator_node", "operator_node", "departing")
    CLIENT_NETWORKS_FIELD_NUMBER: _ClassVar[int]
    COORDINATOR_NODE_FIELD_NUMBER: _ClassVar[int]
    OPERATOR_NODE_FIELD_NUMBER: _ClassVar[int]
    DEPARTING_FIELD_NUMBER: _ClassVar[int]
    client_networks: _containers.RepeatedScalarFieldContainer[str]
    coordinator_node: str
    operator_node: str
    departing: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, client_networks: _Optional[_Iterable[str]] = ..., coordinator_node: _Optional[str] = ..., operator_node: _Optional[str] = ..., departing: _Optional[_Iterable[str]] = ...) -> None: ...

class FollowRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Exit(_message.Message):
    __slots__ = ("number", "attempt", "code", "kind", "message", "last_lines", "time", "is_unprompted", "exception")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        EXITED: _ClassVar[Exit.Kind]
        SIGNALLED: _ClassVar[Exit.Kind]
        HUNG: _ClassVar[Exit.Kind]
        OUT_OF_MEMORY: _ClassVar[Exit.Kind]
        UNHEALTHY: _ClassVar[Exit.Kind]
    EXITED: Exit.Kind
    SIGNALLED: Exit.Kind
    HUNG: Exit.Kind
    OUT_OF_MEMORY: Exit.Kind
    UNHEALTHY: Exit.Kind
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    LAST_LINES_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    IS_UNPROMPTED_FIELD_NUMBER: _ClassVar[int]
    EXCEPTION_FIELD_NUMBER: _ClassVar[int]
    number: int
    attempt: int
    code: int
    kind: Exit.Kind
    message: str
    last_lines: str
    time: float
    is_unprompted: bool
    exception: str
    def __init__(self, number: _Optional[int] = ..., attempt: _Optional[int] = ..., code: _Optional[int] = ..., kind: _Optional[_Union[Exit.Kind, str]] = ..., message: _Optional[str] = ..., last_lines: _Optional[str] = ..., time: _Optional[float] = ..., is_unprompted: bool = ..., exception: _Optional[str] = ...) -> None: ...

class AgentReport(_message.Message):
    __slots__ = ("agent_address", "address", "is_warm", "incarnation", "epoch", "settled_epoch", "is_leaving", "exits", "reached", "unreached", "engine_pid", "attempt", "has_copies", "pauses", "exposure", "stopped_epoch", "has_state", "training", "progress", "activity", "stall")
    AGENT_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    IS_WARM_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    SETTLED_EPOCH_FIELD_NUMBER: _ClassVar[int]
    IS_LEAVING_FIELD_NUMBER: _ClassVar[int]
    EXITS_FIELD_NUMBER: _ClassVar[int]
    REACHED_FIELD_NUMBER: _ClassVar[int]
    UNREACHED_FIELD_NUMBER: _ClassVar[int]
    ENGINE_PID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    HAS_COPIES_FIELD_NUMBER: _ClassVar[int]
    PAUSES_FIELD_NUMBER: _ClassVar[int]
    EXPOSURE_FIELD_NUMBER: _ClassVar[int]
    STOPPED_EPOCH_FIELD_NUMBER: _ClassVar[int]
    HAS_STATE_FIELD_NUMBER: _ClassVar[int]
    TRAINING_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    STALL_FIELD_NUMBER: _ClassVar[int]
    agent_address: str
    address: str
    is_warm: bool
    incarnation: int
    epoch: int
    settled_epoch: int
    is_leaving: bool
    exits: _containers.RepeatedCompositeFieldContainer[Exit]
    reached: _containers.RepeatedScalarFieldContainer[str]
    unreached: _containers.RepeatedScalarFieldContainer[str]
    engine_pid: int
    attempt: int
    has_copies: bool
    pauses: int
    exposure: str
    stopped_epoch: int
    has_state: bool
    training: Training
    progress: Progress
    activity: Activity
    stall: Stack
    def __init__(self, agent_address: _Optional[str] = ..., address: _Optional[str] = ..., is_warm: bool = ..., incarnation: _Optional[int] = ..., epoch: _Optional[int] = ..., settled_epoch: _Optional[int] = ..., is_leaving: bool = ..., exits: _Optional[_Iterable[_Union[Exit, _Mapping]]] = ..., reached: _Optional[_Iterable[str]] = ..., unreached: _Optional[_Iterable[str]] = ..., engine_pid: _Optional[int] = ..., attempt: _Optional[int] = ..., has_copies: bool = ..., pauses: _Optional[int] = ..., exposure: _Optional[str] = ..., stopped_epoch: _Optional[int] = ..., has_state: bool = ..., training: _Optional[_Union[Training, _Mapping]] = ..., progress: _Optional[_Union[Progress, _Mapping]] = ..., activity: _Optional[_Union[Activity, _Mapping]] = ..., stall: _Optional[_Union[Stack, _Mapping]] = ...) -> None: ...

class Sighting(_message.Message):
    __slots__ = ("member", "contact", "report", "is_late", "is_suspect")
    MEMBER_FIELD_NUMBER: _ClassVar[int]
    CONTACT_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    IS_LATE_FIELD_NUMBER: _ClassVar[int]
    IS_SUSPECT_FIELD_NUMBER: _ClassVar[int]
    member: str
    contact: Contact
    report: AgentReport
    is_late: bool
    is_suspect: bool
    def __init__(self, member: _Optional[str] = ..., contact: _Optional[_Union[Contact, str]] = ..., report: _Optional[_Union[AgentReport, _Mapping]] = ..., is_late: bool = ..., is_suspect: bool = ...) -> None: ...

class KnockRequest(_message.Message):
    __slots__ = ("addresses", "seconds")
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    seconds: float
    def __init__(self, addresses: _Optional[_Iterable[str]] = ..., seconds: _Optional[float] = ...) -> None: ...

class KnockAnswer(_message.Message):
    __slots__ = ("is_answered",)
    IS_ANSWERED_FIELD_NUMBER: _ClassVar[int]
    is_answered: bool
    def __init__(self, is_answered: bool = ...) -> None: ...

class Ledger(_message.Message):
    __slots__ = ("has_keys", "has_variables", "are_keys_lost", "are_names_lost", "lost_variables", "resets", "may_have_keys", "may_have_variables")
    HAS_KEYS_FIELD_NUMBER: _ClassVar[int]
    HAS_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    ARE_KEYS_LOST_FIELD_NUMBER: _ClassVar[int]
    ARE_NAMES_LOST_FIELD_NUMBER: _ClassVar[int]
    LOST_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    RESETS_FIELD_NUMBER: _ClassVar[int]
    MAY_HAVE_KEYS_FIELD_NUMBER: _ClassVar[int]
    MAY_HAVE_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    has_keys: bool
    has_variables: bool
    are_keys_lost: bool
    are_names_lost: bool
    lost_variables: _containers.RepeatedScalarFieldContainer[str]
    resets: int
    may_have_keys: bool
    may_have_variables: bool
    def __init__(self, has_keys: bool = ..., has_variables: bool = ..., are_keys_lost: bool = ..., are_names_lost: bool = ..., lost_variables: _Optional[_Iterable[str]] = ..., resets: _Optional[int] = ..., may_have_keys: bool = ..., may_have_variables: bool = ...) -> None: ...

class KeeperCall(_message.Message):
    __slots__ = ("id", "claim", "keep", "answer")
    ID_FIELD_NUMBER: _ClassVar[int]
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    id: int
    claim: _coordination_pb2.ClaimRequest
    keep: _coordination_pb2.TableUpdate
    answer: _coordination_pb2.Kept
    def __init__(self, id: _Optional[int] = ..., claim: _Optional[_Union[_coordination_pb2.ClaimRequest, _Mapping]] = ..., keep: _Optional[_Union[_coordination_pb2.TableUpdate, _Mapping]] = ..., answer: _Optional[_Union[_coordination_pb2.Kept, _Mapping]] = ...) -> None: ...

class Roster(_message.Message):
    __slots__ = ("revision", "update", "members", "next_serial", "ledger")
    REVISION_FIELD_NUMBER: _ClassVar[int]
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    NEXT_SERIAL_FIELD_NUMBER: _ClassVar[int]
    LEDGER_FIELD_NUMBER: _ClassVar[int]
    revision: int
    update: MembershipUpdate
    members: _containers.RepeatedScalarFieldContainer[str]
    next_serial: int
    ledger: Ledger
    def __init__(self, revision: _Optional[int] = ..., update: _Optional[_Union[MembershipUpdate, _Mapping]] = ..., members: _Optional[_Iterable[str]] = ..., next_serial: _Optional[int] = ..., ledger: _Optional[_Union[Ledger, _Mapping]] = ...) -> None: ...

class Request(_message.Message):
    __slots__ = ("status", "scale", "replace", "stacks", "previous_log", "id")
    class Scale(_message.Message):
        __slots__ = ("job", "replicas")
        JOB_FIELD_NUMBER: _ClassVar[int]
        REPLICAS_FIELD_NUMBER: _ClassVar[int]
        job: str
        replicas: int
        def __init__(self, job: _Optional[str] = ..., replicas: _Optional[int] = ...) -> None: ...
    class Replace(_message.Message):
        __slots__ = ("job", "index")
        JOB_FIELD_NUMBER: _ClassVar[int]
        INDEX_FIELD_NUMBER: _ClassVar[int]
        job: str
        index: int
        def __init__(self, job: _Optional[str] = ..., index: _Optional[int] = ...) -> None: ...
    class Status(_message.Message):
        __slots__ = ("activities",)
        class ActivitiesEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: Activity
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Activity, _Mapping]] = ...) -> None: ...
        ACTIVITIES_FIELD_NUMBER: _ClassVar[int]
        activities: _containers.MessageMap[str, Activity]
        def __init__(self, activities: _Optional[_Mapping[str, Activity]] = ...) -> None: ...
    class Stacks(_message.Message):
        __slots__ = ("tasks", "seconds")
        TASKS_FIELD_NUMBER: _ClassVar[int]
        SECONDS_FIELD_NUMBER: _ClassVar[int]
        tasks: _containers.RepeatedScalarFieldContainer[str]
        seconds: float
        def __init__(self, tasks: _Optional[_Iterable[str]] = ..., seconds: _Optional[float] = ...) -> None: ...
    STATUS_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    STACKS_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_LOG_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    status: Request.Status
    scale: Request.Scale
    replace: Request.Replace
    stacks: Request.Stacks
    previous_log: str
    id: int
    def __init__(self, status: _Optional[_Union[Request.Status, _Mapping]] = ..., scale: _Optional[_Union[Request.Scale, _Mapping]] = ..., replace: _Optional[_Union[Request.Replace, _Mapping]] = ..., stacks: _Optional[_Union[Request.Stacks, _Mapping]] = ..., previous_log: _Optional[str] = ..., id: _Optional[int] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("json", "refusal", "id")
    JSON_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    json: str
    refusal: str
    id: int
    def __init__(self, json: _Optional[str] = ..., refusal: _Optional[str] = ..., id: _Optional[int] = ...) -> None: ...

class ToCoordinator(_message.Message):
    __slots__ = ("roster", "answer", "surroundings", "keeper_answer")
    ROSTER_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    SURROUNDINGS_FIELD_NUMBER: _ClassVar[int]
    KEEPER_ANSWER_FIELD_NUMBER: _ClassVar[int]
    roster: Roster
    answer: Answer
    surroundings: Surroundings
    keeper_answer: KeeperCall
    def __init__(self, roster: _Optional[_Union[Roster, _Mapping]] = ..., answer: _Optional[_Union[Answer, _Mapping]] = ..., surroundings: _Optional[_Union[Surroundings, _Mapping]] = ..., keeper_answer: _Optional[_Union[KeeperCall, _Mapping]] = ...) -> None: ...

class ToOperator(_message.Message):
    __slots__ = ("sightings", "requests", "ledger", "keeper_call", "keepers")
    SIGHTINGS_FIELD_NUMBER: _ClassVar[int]
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    LEDGER_FIELD_NUMBER: _ClassVar[int]
    KEEPER_CALL_FIELD_NUMBER: _ClassVar[int]
    KEEPERS_FIELD_NUMBER: _ClassVar[int]
    sightings: _containers.RepeatedCompositeFieldContainer[Sighting]
    requests: _containers.RepeatedCompositeFieldContainer[Request]
    ledger: Ledger
    keeper_call: KeeperCall
    keepers: _coordination_pb2.Keepers
    def __init__(self, sightings: _Optional[_Iterable[_Union[Sighting, _Mapping]]] = ..., requests: _Optional[_Iterable[_Union[Request, _Mapping]]] = ..., ledger: _Optional[_Union[Ledger, _Mapping]] = ..., keeper_call: _Optional[_Union[KeeperCall, _Mapping]] = ..., keepers: _Optional[_Union[_coordination_pb2.Keepers, _Mapping]] = ...) -> None: ...

class SecretSources(_message.Message):
    __slots__ = ("variables", "prefixes", "plain_variables", "paths")
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    PREFIXES_FIELD_NUMBER: _ClassVar[int]
    PLAIN_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    variables: _containers.RepeatedScalarFieldContainer[str]
    prefixes: _containers.RepeatedScalarFieldContainer[str]
    plain_variables: _containers.RepeatedScalarFieldContainer[str]
    paths: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, variables: _Optional[_Iterable[str]] = ..., prefixes: _Optional[_Iterable[str]] = ..., plain_variables: _Optional[_Iterable[str]] = ..., paths: _Optional[_Iterable[str]] = ...) -> None: ...

class AgentConfig(_message.Message):
    __slots__ = ("engine", "preload", "file_roots", "kernel_modules", "progress_timeout", "final_exit_codes", "agent_port", "engine_port", "metrics_port", "is_local", "is_sidecar", "python", "is_stable", "protocol", "secrets", "health_port", "open_ports", "may_gain_privileges", "grace_period", "tracks_steps", "holds_state", "framework", "more_processes", "probes")
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    PRELOAD_FIELD_NUMBER: _ClassVar[int]
    FILE_ROOTS_FIELD_NUMBER: _ClassVar[int]
    KERNEL_MODULES_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    FINAL_EXIT_CODES_FIELD_NUMBER: _ClassVar[int]
    AGENT_PORT_FIELD_NUMBER: _ClassVar[int]
    ENGINE_PORT_FIELD_NUMBER: _ClassVar[int]
    METRICS_PORT_FIELD_NUMBER: _ClassVar[int]
    IS_LOCAL_FIELD_NUMBER: _ClassVar[int]
    IS_SIDECAR_FIELD_NUMBER: _ClassVar[int]
    PYTHON_FIELD_NUMBER: _ClassVar[int]
    IS_STABLE_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    SECRETS_FIELD_NUMBER: _ClassVar[int]
    HEALTH_PORT_FIELD_NUMBER: _ClassVar[int]
    OPEN_PORTS_FIELD_NUMBER: _ClassVar[int]
    MAY_GAIN_PRIVILEGES_FIELD_NUMBER: _ClassVar[int]
    GRACE_PERIOD_FIELD_NUMBER: _ClassVar[int]
    TRACKS_STEPS_FIELD_NUMBER: _ClassVar[int]
    HOLDS_STATE_FIELD_NUMBER: _ClassVar[int]
    FRAMEWORK_FIELD_NUMBER: _ClassVar[int]
    MORE_PROCESSES_FIELD_NUMBER: _ClassVar[int]
    PROBES_FIELD_NUMBER: _ClassVar[int]
    engine: str
    preload: _containers.RepeatedScalarFieldContainer[str]
    file_roots: _containers.RepeatedScalarFieldContainer[str]
    kernel_modules: _containers.RepeatedScalarFieldContainer[str]
    progress_timeout: float
    final_exit_codes: _containers.RepeatedScalarFieldContainer[int]
    agent_port: int
    engine_port: int
    metrics_port: int
    is_local: bool
    is_sidecar: bool
    python: _containers.RepeatedScalarFieldContainer[str]
    is_stable: bool
    protocol: int
    secrets: SecretSources
    health_port: int
    open_ports: _containers.RepeatedScalarFieldContainer[int]
    may_gain_privileges: bool
    grace_period: float
    tracks_steps: bool
    holds_state: bool
    framework: str
    more_processes: int
    probes: _containers.RepeatedCompositeFieldContainer[Probe]
    def __init__(self, engine: _Optional[str] = ..., preload: _Optional[_Iterable[str]] = ..., file_roots: _Optional[_Iterable[str]] = ..., kernel_modules: _Optional[_Iterable[str]] = ..., progress_timeout: _Optional[float] = ..., final_exit_codes: _Optional[_Iterable[int]] = ..., agent_port: _Optional[int] = ..., engine_port: _Optional[int] = ..., metrics_port: _Optional[int] = ..., is_local: bool = ..., is_sidecar: bool = ..., python: _Optional[_Iterable[str]] = ..., is_stable: bool = ..., protocol: _Optional[int] = ..., secrets: _Optional[_Union[SecretSources, _Mapping]] = ..., health_port: _Optional[int] = ..., open_ports: _Optional[_Iterable[int]] = ..., may_gain_privileges: bool = ..., grace_period: _Optional[float] = ..., tracks_steps: bool = ..., holds_state: bool = ..., framework: _Optional[str] = ..., more_processes: _Optional[int] = ..., probes: _Optional[_Iterable[_Union[Probe, _Mapping]]] = ...) -> None: ...

class Probe(_message.Message):
    __slots__ = ("is_startup", "delay", "period", "timeout", "failures", "kind", "command", "host", "port", "path", "headers")
    class HeadersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    IS_STARTUP_FIELD_NUMBER: _ClassVar[int]
    DELAY_FIELD_NUMBER: _ClassVar[int]
    PERIOD_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    is_startup: bool
    delay: float
    period: float
    timeout: float
    failures: int
    kind: str
    command: _containers.RepeatedScalarFieldContainer[str]
    host: str
    port: int
    path: str
    headers: _containers.ScalarMap[str, str]
    def __init__(self, is_startup: bool = ..., delay: _Optional[float] = ..., period: _Optional[float] = ..., timeout: _Optional[float] = ..., failures: _Optional[int] = ..., kind: _Optional[str] = ..., command: _Optional[_Iterable[str]] = ..., host: _Optional[str] = ..., port: _Optional[int] = ..., path: _Optional[str] = ..., headers: _Optional[_Mapping[str, str]] = ...) -> None: ...
