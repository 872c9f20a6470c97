from gradwire_protos.v1 import ops_pb2 as _ops_pb2
from gradwire_protos.v1 import program_pb2 as _program_pb2
from gradwire_protos.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Reply(_message.Message):
    __slots__ = ("chunk", "results", "declined", "last", "go_ahead", "program_hash", "failures", "entry_counts", "crowded", "draining")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    DECLINED_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    GO_AHEAD_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_HASH_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    ENTRY_COUNTS_FIELD_NUMBER: _ClassVar[int]
    CROWDED_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    results: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    declined: _containers.RepeatedScalarFieldContainer[int]
    last: bool
    go_ahead: bool
    program_hash: bytes
    failures: _containers.RepeatedCompositeFieldContainer[Failure]
    entry_counts: _containers.RepeatedScalarFieldContainer[int]
    crowded: bool
    draining: bool
    def __init__(self, chunk: _Optional[bytes] = ..., results: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., declined: _Optional[_Iterable[int]] = ..., last: bool = ..., go_ahead: bool = ..., program_hash: _Optional[bytes] = ..., failures: _Optional[_Iterable[_Union[Failure, _Mapping]]] = ..., entry_counts: _Optional[_Iterable[int]] = ..., crowded: bool = ..., draining: bool = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("reason", "message", "node_path", "outputs", "residual", "iterations", "lacks_memory", "needed_bytes", "draining")
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    NODE_PATH_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    RESIDUAL_FIELD_NUMBER: _ClassVar[int]
    ITERATIONS_FIELD_NUMBER: _ClassVar[int]
    LACKS_MEMORY_FIELD_NUMBER: _ClassVar[int]
    NEEDED_BYTES_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    reason: str
    message: str
    node_path: _containers.RepeatedScalarFieldContainer[int]
    outputs: _containers.RepeatedScalarFieldContainer[int]
    residual: float
    iterations: int
    lacks_memory: bool
    needed_bytes: int
    draining: bool
    def __init__(self, reason: _Optional[str] = ..., message: _Optional[str] = ..., node_path: _Optional[_Iterable[int]] = ..., outputs: _Optional[_Iterable[int]] = ..., residual: _Optional[float] = ..., iterations: _Optional[int] = ..., lacks_memory: bool = ..., needed_bytes: _Optional[int] = ..., draining: bool = ...) -> None: ...

class InfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class InfoReply(_message.Message):
    __slots__ = ("version", "device", "device_name", "torch_version", "memory_limit", "memory_reserved", "cache_limit", "cache_bytes", "cache_entries", "limits", "kernels", "offloaded_bytes", "client_bytes", "client_entries", "client_offloaded_bytes", "room", "draining")
    class LimitsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class KernelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_NAME_FIELD_NUMBER: _ClassVar[int]
    TORCH_VERSION_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIMIT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_RESERVED_FIELD_NUMBER: _ClassVar[int]
    CACHE_LIMIT_FIELD_NUMBER: _ClassVar[int]
    CACHE_BYTES_FIELD_NUMBER: _ClassVar[int]
    CACHE_ENTRIES_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    KERNELS_FIELD_NUMBER: _ClassVar[int]
    OFFLOADED_BYTES_FIELD_NUMBER: _ClassVar[int]
    CLIENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    CLIENT_ENTRIES_FIELD_NUMBER: _ClassVar[int]
    CLIENT_OFFLOADED_BYTES_FIELD_NUMBER: _ClassVar[int]
    ROOM_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    version: str
    device: str
    device_name: str
    torch_version: str
    memory_limit: int
    memory_reserved: int
    cache_limit: int
    cache_bytes: int
    cache_entries: int
    limits: _containers.ScalarMap[str, int]
    kernels: _containers.ScalarMap[str, str]
    offloaded_bytes: int
    client_bytes: int
    client_entries: int
    client_offloaded_bytes: int
    room: int
    draining: bool
    def __init__(self, version: _Optional[str] = ..., device: _Optional[str] = ..., device_name: _Optional[str] = ..., torch_version: _Optional[str] = ..., memory_limit: _Optional[int] = ..., memory_reserved: _Optional[int] = ..., cache_limit: _Optional[int] = ..., cache_bytes: _Optional[int] = ..., cache_entries: _Optional[int] = ..., limits: _Optional[_Mapping[str, int]] = ..., kernels: _Optional[_Mapping[str, str]] = ..., offloaded_bytes: _Optional[int] = ..., client_bytes: _Optional[int] = ..., client_entries: _Optional[int] = ..., client_offloaded_bytes: _Optional[int] = ..., room: _Optional[int] = ..., draining: bool = ...) -> None: ...

class ReleaseRequest(_message.Message):
    __slots__ = ("ids", "leaving")
    IDS_FIELD_NUMBER: _ClassVar[int]
    LEAVING_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[bytes]
    leaving: bool
    def __init__(self, ids: _Optional[_Iterable[bytes]] = ..., leaving: bool = ...) -> None: ...

class ReleaseReply(_message.Message):
    __slots__ = ("draining",)
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    draining: bool
    def __init__(self, draining: bool = ...) -> None: ...
