from eagerfleet_proto.stubs import tf_tensor_pb2 as _tf_tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Envelope(_message.Message):
    __slots__ = ("proof", "epoch", "sender", "receiver")
    PROOF_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    RECEIVER_FIELD_NUMBER: _ClassVar[int]
    proof: bytes
    epoch: int
    sender: int
    receiver: int
    def __init__(self, proof: _Optional[bytes] = ..., epoch: _Optional[int] = ..., sender: _Optional[int] = ..., receiver: _Optional[int] = ...) -> None: ...

class Copy(_message.Message):
    __slots__ = ("home", "name", "uid", "copies", "version", "value_version", "holders", "clients", "sequences")
    HOME_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    COPIES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    VALUE_VERSION_FIELD_NUMBER: _ClassVar[int]
    HOLDERS_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    SEQUENCES_FIELD_NUMBER: _ClassVar[int]
    home: str
    name: str
    uid: int
    copies: int
    version: int
    value_version: int
    holders: _containers.RepeatedScalarFieldContainer[int]
    clients: _containers.RepeatedScalarFieldContainer[int]
    sequences: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, home: _Optional[str] = ..., name: _Optional[str] = ..., uid: _Optional[int] = ..., copies: _Optional[int] = ..., version: _Optional[int] = ..., value_version: _Optional[int] = ..., holders: _Optional[_Iterable[int]] = ..., clients: _Optional[_Iterable[int]] = ..., sequences: _Optional[_Iterable[int]] = ...) -> None: ...

class StoreRequest(_message.Message):
    __slots__ = ("envelope", "copy", "value")
    ENVELOPE_FIELD_NUMBER: _ClassVar[int]
    COPY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    envelope: Envelope
    copy: Copy
    value: _tf_tensor_pb2.TensorProto
    def __init__(self, envelope: _Optional[_Union[Envelope, _Mapping]] = ..., copy: _Optional[_Union[Copy, _Mapping]] = ..., value: _Optional[_Union[_tf_tensor_pb2.TensorProto, _Mapping]] = ...) -> None: ...

class StoreResponse(_message.Message):
    __slots__ = ("needs_value",)
    NEEDS_VALUE_FIELD_NUMBER: _ClassVar[int]
    needs_value: bool
    def __init__(self, needs_value: bool = ...) -> None: ...

class FindRequest(_message.Message):
    __slots__ = ("envelope", "home", "name")
    ENVELOPE_FIELD_NUMBER: _ClassVar[int]
    HOME_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    envelope: Envelope
    home: str
    name: str
    def __init__(self, envelope: _Optional[_Union[Envelope, _Mapping]] = ..., home: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class FindResponse(_message.Message):
    __slots__ = ("copy", "is_claimed")
    COPY_FIELD_NUMBER: _ClassVar[int]
    IS_CLAIMED_FIELD_NUMBER: _ClassVar[int]
    copy: Copy
    is_claimed: bool
    def __init__(self, copy: _Optional[_Union[Copy, _Mapping]] = ..., is_claimed: bool = ...) -> None: ...
