from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Nothing(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class InsertRequest(_message.Message):
    __slots__ = ("key", "value", "overwrite")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    OVERWRITE_FIELD_NUMBER: _ClassVar[int]
    key: str
    value: bytes
    overwrite: bool
    def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ..., overwrite: bool = ...) -> None: ...

class GetRequest(_message.Message):
    __slots__ = ("key", "timeout")
    KEY_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    key: str
    timeout: float
    def __init__(self, key: _Optional[str] = ..., timeout: _Optional[float] = ...) -> None: ...

class KeyRequest(_message.Message):
    __slots__ = ("key",)
    KEY_FIELD_NUMBER: _ClassVar[int]
    key: str
    def __init__(self, key: _Optional[str] = ...) -> None: ...

class KeyValues(_message.Message):
    __slots__ = ("values",)
    class ValuesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.ScalarMap[str, bytes]
    def __init__(self, values: _Optional[_Mapping[str, bytes]] = ...) -> None: ...

class BarrierRequest(_message.Message):
    __slots__ = ("name", "tasks", "timeout", "task")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    name: str
    tasks: _containers.RepeatedScalarFieldContainer[str]
    timeout: float
    task: str
    def __init__(self, name: _Optional[str] = ..., tasks: _Optional[_Iterable[str]] = ..., timeout: _Optional[float] = ..., task: _Optional[str] = ...) -> None: ...

class StatesRequest(_message.Message):
    __slots__ = ("tasks",)
    TASKS_FIELD_NUMBER: _ClassVar[int]
    tasks: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, tasks: _Optional[_Iterable[str]] = ...) -> None: ...

class TaskState(_message.Message):
    __slots__ = ("task", "state", "code", "message", "incarnation")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        UNSPECIFIED: _ClassVar[TaskState.State]
        UNINITIALIZED: _ClassVar[TaskState.State]
        DISCONNECTED: _ClassVar[TaskState.State]
        CONNECTED: _ClassVar[TaskState.State]
        ERROR: _ClassVar[TaskState.State]
    UNSPECIFIED: TaskState.State
    UNINITIALIZED: TaskState.State
    DISCONNECTED: TaskState.State
    CONNECTED: TaskState.State
    ERROR: TaskState.State
    TASK_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    task: str
    state: TaskState.State
    code: int
    message: str
    incarnation: int
    def __init__(self, task: _Optional[str] = ..., state: _Optional[_Union[TaskState.State, str]] = ..., code: _Optional[int] = ..., message: _Optional[str] = ..., incarnation: _Optional[int] = ...) -> None: ...

class TaskStates(_message.Message):
    __slots__ = ("states",)
    STATES_FIELD_NUMBER: _ClassVar[int]
    states: _containers.RepeatedCompositeFieldContainer[TaskState]
    def __init__(self, states: _Optional[_Iterable[_Union[TaskState, _Mapping]]] = ...) -> None: ...

class ErrorReport(_message.Message):
    __slots__ = ("task", "code", "message")
    TASK_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    task: str
    code: int
    message: str
    def __init__(self, task: _Optional[str] = ..., code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class AwaitErrorRequest(_message.Message):
    __slots__ = ("timeout",)
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    timeout: float
    def __init__(self, timeout: _Optional[float] = ...) -> None: ...

class JoinRequest(_message.Message):
    __slots__ = ("address", "timeout")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    address: str
    timeout: float
    def __init__(self, address: _Optional[str] = ..., timeout: _Optional[float] = ...) -> None: ...

class Peer(_message.Message):
    __slots__ = ("index", "incarnation", "address")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    index: int
    incarnation: int
    address: str
    def __init__(self, index: _Optional[int] = ..., incarnation: _Optional[int] = ..., address: _Optional[str] = ...) -> None: ...

class Lineup(_message.Message):
    __slots__ = ("id", "epoch", "job", "peers", "has_finished_tasks")
    ID_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    PEERS_FIELD_NUMBER: _ClassVar[int]
    HAS_FINISHED_TASKS_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    epoch: int
    job: str
    peers: _containers.RepeatedCompositeFieldContainer[Peer]
    has_finished_tasks: bool
    def __init__(self, id: _Optional[bytes] = ..., epoch: _Optional[int] = ..., job: _Optional[str] = ..., peers: _Optional[_Iterable[_Union[Peer, _Mapping]]] = ..., has_finished_tasks: bool = ...) -> None: ...

class Enrolment(_message.Message):
    __slots__ = ("group_key", "group_size", "peer", "proof", "instance_key")
    GROUP_KEY_FIELD_NUMBER: _ClassVar[int]
    GROUP_SIZE_FIELD_NUMBER: _ClassVar[int]
    PEER_FIELD_NUMBER: _ClassVar[int]
    PROOF_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_KEY_FIELD_NUMBER: _ClassVar[int]
    group_key: int
    group_size: int
    peer: Peer
    proof: bytes
    instance_key: int
    def __init__(self, group_key: _Optional[int] = ..., group_size: _Optional[int] = ..., peer: _Optional[_Union[Peer, _Mapping]] = ..., proof: _Optional[bytes] = ..., instance_key: _Optional[int] = ...) -> None: ...

class VariableNote(_message.Message):
    __slots__ = ("kind", "name", "uid")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        WANTED: _ClassVar[VariableNote.Kind]
        EXISTS: _ClassVar[VariableNote.Kind]
        DELETED: _ClassVar[VariableNote.Kind]
        MISSING: _ClassVar[VariableNote.Kind]
    WANTED: VariableNote.Kind
    EXISTS: VariableNote.Kind
    DELETED: VariableNote.Kind
    MISSING: VariableNote.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    kind: VariableNote.Kind
    name: str
    uid: int
    def __init__(self, kind: _Optional[_Union[VariableNote.Kind, str]] = ..., name: _Optional[str] = ..., uid: _Optional[int] = ...) -> None: ...

class TableEntry(_message.Message):
    __slots__ = ("space", "key", "value", "is_deleted")
    SPACE_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    IS_DELETED_FIELD_NUMBER: _ClassVar[int]
    space: str
    key: str
    value: bytes
    is_deleted: bool
    def __init__(self, space: _Optional[str] = ..., key: _Optional[str] = ..., value: _Optional[bytes] = ..., is_deleted: bool = ...) -> None: ...

class TableUpdate(_message.Message):
    __slots__ = ("term", "version", "base_version", "is_whole", "entries")
    TERM_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BASE_VERSION_FIELD_NUMBER: _ClassVar[int]
    IS_WHOLE_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    term: int
    version: int
    base_version: int
    is_whole: bool
    entries: _containers.RepeatedCompositeFieldContainer[TableEntry]
    def __init__(self, term: _Optional[int] = ..., version: _Optional[int] = ..., base_version: _Optional[int] = ..., is_whole: bool = ..., entries: _Optional[_Iterable[_Union[TableEntry, _Mapping]]] = ...) -> None: ...

class ClaimRequest(_message.Message):
    __slots__ = ("term",)
    TERM_FIELD_NUMBER: _ClassVar[int]
    term: int
    def __init__(self, term: _Optional[int] = ...) -> None: ...

class Kept(_message.Message):
    __slots__ = ("promised", "table")
    PROMISED_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    promised: int
    table: TableUpdate
    def __init__(self, promised: _Optional[int] = ..., table: _Optional[_Union[TableUpdate, _Mapping]] = ...) -> None: ...

class Keepers(_message.Message):
    __slots__ = ("members", "needed")
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    NEEDED_FIELD_NUMBER: _ClassVar[int]
    members: _containers.RepeatedScalarFieldContainer[str]
    needed: int
    def __init__(self, members: _Optional[_Iterable[str]] = ..., needed: _Optional[int] = ...) -> None: ...

class BarrierOutcome(_message.Message):
    __slots__ = ("code", "message", "lost_task", "tickets", "untold")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    LOST_TASK_FIELD_NUMBER: _ClassVar[int]
    TICKETS_FIELD_NUMBER: _ClassVar[int]
    UNTOLD_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    lost_task: str
    tickets: _containers.RepeatedScalarFieldContainer[int]
    untold: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ..., lost_task: _Optional[str] = ..., tickets: _Optional[_Iterable[int]] = ..., untold: _Optional[_Iterable[int]] = ...) -> None: ...

class Registration(_message.Message):
    __slots__ = ("incarnation", "tf_incarnation", "met_at", "devices", "loss", "lost_at", "task")
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    TF_INCARNATION_FIELD_NUMBER: _ClassVar[int]
    MET_AT_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    LOST_AT_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    incarnation: int
    tf_incarnation: int
    met_at: int
    devices: _containers.RepeatedScalarFieldContainer[bytes]
    loss: str
    lost_at: int
    task: str
    def __init__(self, incarnation: _Optional[int] = ..., tf_incarnation: _Optional[int] = ..., met_at: _Optional[int] = ..., devices: _Optional[_Iterable[bytes]] = ..., loss: _Optional[str] = ..., lost_at: _Optional[int] = ..., task: _Optional[str] = ...) -> None: ...
