from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Task(_message.Message):
    __slots__ = ("job_name", "task_id")
    JOB_NAME_FIELD_NUMBER: _ClassVar[int]
    TASK_ID_FIELD_NUMBER: _ClassVar[int]
    job_name: str
    task_id: int
    def __init__(self, job_name: _Optional[str] = ..., task_id: _Optional[int] = ...) -> None: ...

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RegisterTaskRequest(_message.Message):
    __slots__ = ("incarnation", "source_task")
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    SOURCE_TASK_FIELD_NUMBER: _ClassVar[int]
    incarnation: int
    source_task: Task
    def __init__(self, incarnation: _Optional[int] = ..., source_task: _Optional[_Union[Task, _Mapping]] = ...) -> None: ...

class HeartbeatRequest(_message.Message):
    __slots__ = ("incarnation", "source_task")
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    SOURCE_TASK_FIELD_NUMBER: _ClassVar[int]
    incarnation: int
    source_task: Task
    def __init__(self, incarnation: _Optional[int] = ..., source_task: _Optional[_Union[Task, _Mapping]] = ...) -> None: ...

class DeviceInfo(_message.Message):
    __slots__ = ("device",)
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    device: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, device: _Optional[_Iterable[bytes]] = ...) -> None: ...

class WaitForAllTasksRequest(_message.Message):
    __slots__ = ("source_task", "device_info")
    SOURCE_TASK_FIELD_NUMBER: _ClassVar[int]
    DEVICE_INFO_FIELD_NUMBER: _ClassVar[int]
    source_task: Task
    device_info: DeviceInfo
    def __init__(self, source_task: _Optional[_Union[Task, _Mapping]] = ..., device_info: _Optional[_Union[DeviceInfo, _Mapping]] = ...) -> None: ...

class LeaderResponse(_message.Message):
    __slots__ = ("leader_incarnation", "device_info")
    LEADER_INCARNATION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_INFO_FIELD_NUMBER: _ClassVar[int]
    leader_incarnation: int
    device_info: DeviceInfo
    def __init__(self, leader_incarnation: _Optional[int] = ..., device_info: _Optional[_Union[DeviceInfo, _Mapping]] = ...) -> None: ...

class TaskRequest(_message.Message):
    __slots__ = ("source_task",)
    SOURCE_TASK_FIELD_NUMBER: _ClassVar[int]
    source_task: Task
    def __init__(self, source_task: _Optional[_Union[Task, _Mapping]] = ...) -> None: ...

class GetTaskStateRequest(_message.Message):
    __slots__ = ("source_task",)
    SOURCE_TASK_FIELD_NUMBER: _ClassVar[int]
    source_task: _containers.RepeatedCompositeFieldContainer[Task]
    def __init__(self, source_task: _Optional[_Iterable[_Union[Task, _Mapping]]] = ...) -> None: ...

class TaskStateInfo(_message.Message):
    __slots__ = ("task", "state", "error_code", "error_message", "error_payload", "incarnation")
    class Payload(_message.Message):
        __slots__ = ("is_reported_error", "source_task")
        IS_REPORTED_ERROR_FIELD_NUMBER: _ClassVar[int]
        SOURCE_TASK_FIELD_NUMBER: _ClassVar[int]
        is_reported_error: bool
        source_task: Task
        def __init__(self, is_reported_error: bool = ..., source_task: _Optional[_Union[Task, _Mapping]] = ...) -> None: ...
    TASK_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ERROR_CODE_FIELD_NUMBER: _ClassVar[int]
    ERROR_MESSAGE_FIELD_NUMBER: _ClassVar[int]
    ERROR_PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    task: Task
    state: int
    error_code: int
    error_message: str
    error_payload: TaskStateInfo.Payload
    incarnation: int
    def __init__(self, task: _Optional[_Union[Task, _Mapping]] = ..., state: _Optional[int] = ..., error_code: _Optional[int] = ..., error_message: _Optional[str] = ..., error_payload: _Optional[_Union[TaskStateInfo.Payload, _Mapping]] = ..., incarnation: _Optional[int] = ...) -> None: ...

class GetTaskStateResponse(_message.Message):
    __slots__ = ("task_state",)
    TASK_STATE_FIELD_NUMBER: _ClassVar[int]
    task_state: _containers.RepeatedCompositeFieldContainer[TaskStateInfo]
    def __init__(self, task_state: _Optional[_Iterable[_Union[TaskStateInfo, _Mapping]]] = ...) -> None: ...

class KeyValue(_message.Message):
    __slots__ = ("key", "value")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    key: str
    value: bytes
    def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...

class InsertKeyValueRequest(_message.Message):
    __slots__ = ("kv", "allow_overwrite")
    KV_FIELD_NUMBER: _ClassVar[int]
    ALLOW_OVERWRITE_FIELD_NUMBER: _ClassVar[int]
    kv: KeyValue
    allow_overwrite: bool
    def __init__(self, kv: _Optional[_Union[KeyValue, _Mapping]] = ..., allow_overwrite: bool = ...) -> None: ...

class KeyRequest(_message.Message):
    __slots__ = ("key",)
    KEY_FIELD_NUMBER: _ClassVar[int]
    key: str
    def __init__(self, key: _Optional[str] = ...) -> None: ...

class GetKeyValueResponse(_message.Message):
    __slots__ = ("kv",)
    KV_FIELD_NUMBER: _ClassVar[int]
    kv: KeyValue
    def __init__(self, kv: _Optional[_Union[KeyValue, _Mapping]] = ...) -> None: ...

class GetKeyValueDirResponse(_message.Message):
    __slots__ = ("directory_key", "kv")
    DIRECTORY_KEY_FIELD_NUMBER: _ClassVar[int]
    KV_FIELD_NUMBER: _ClassVar[int]
    directory_key: str
    kv: _containers.RepeatedCompositeFieldContainer[KeyValue]
    def __init__(self, directory_key: _Optional[str] = ..., kv: _Optional[_Iterable[_Union[KeyValue, _Mapping]]] = ...) -> None: ...

class BarrierRequest(_message.Message):
    __slots__ = ("barrier_id", "barrier_timeout_in_ms", "tasks", "source_task", "counter")
    BARRIER_ID_FIELD_NUMBER: _ClassVar[int]
    BARRIER_TIMEOUT_IN_MS_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_TASK_FIELD_NUMBER: _ClassVar[int]
    COUNTER_FIELD_NUMBER: _ClassVar[int]
    barrier_id: str
    barrier_timeout_in_ms: int
    tasks: _containers.RepeatedCompositeFieldContainer[Task]
    source_task: Task
    counter: int
    def __init__(self, barrier_id: _Optional[str] = ..., barrier_timeout_in_ms: _Optional[int] = ..., tasks: _Optional[_Iterable[_Union[Task, _Mapping]]] = ..., source_task: _Optional[_Union[Task, _Mapping]] = ..., counter: _Optional[int] = ...) -> None: ...

class BarrierResponse(_message.Message):
    __slots__ = ("counter",)
    COUNTER_FIELD_NUMBER: _ClassVar[int]
    counter: int
    def __init__(self, counter: _Optional[int] = ...) -> None: ...

class CancelBarrierRequest(_message.Message):
    __slots__ = ("barrier_id", "source_task")
    BARRIER_ID_FIELD_NUMBER: _ClassVar[int]
    SOURCE_TASK_FIELD_NUMBER: _ClassVar[int]
    barrier_id: str
    source_task: Task
    def __init__(self, barrier_id: _Optional[str] = ..., source_task: _Optional[_Union[Task, _Mapping]] = ...) -> None: ...

class ReportErrorRequest(_message.Message):
    __slots__ = ("error_code", "error_message", "error_origin")
    ERROR_CODE_FIELD_NUMBER: _ClassVar[int]
    ERROR_MESSAGE_FIELD_NUMBER: _ClassVar[int]
    ERROR_ORIGIN_FIELD_NUMBER: _ClassVar[int]
    error_code: int
    error_message: str
    error_origin: Task
    def __init__(self, error_code: _Optional[int] = ..., error_message: _Optional[str] = ..., error_origin: _Optional[_Union[Task, _Mapping]] = ...) -> None: ...
