from gradwire_protos.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Call(_message.Message):
    __slots__ = ("timeout_seconds", "release", "prefer_double", "backward", "ask_first", "packed_reply", "remember_program", "heartbeats", "short_chunks")
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    PREFER_DOUBLE_FIELD_NUMBER: _ClassVar[int]
    BACKWARD_FIELD_NUMBER: _ClassVar[int]
    ASK_FIRST_FIELD_NUMBER: _ClassVar[int]
    PACKED_REPLY_FIELD_NUMBER: _ClassVar[int]
    REMEMBER_PROGRAM_FIELD_NUMBER: _ClassVar[int]
    HEARTBEATS_FIELD_NUMBER: _ClassVar[int]
    SHORT_CHUNKS_FIELD_NUMBER: _ClassVar[int]
    timeout_seconds: float
    release: _containers.RepeatedScalarFieldContainer[bytes]
    prefer_double: bool
    backward: Backward
    ask_first: bool
    packed_reply: bool
    remember_program: bool
    heartbeats: bool
    short_chunks: bool
    def __init__(self, timeout_seconds: _Optional[float] = ..., release: _Optional[_Iterable[bytes]] = ..., prefer_double: bool = ..., backward: _Optional[_Union[Backward, _Mapping]] = ..., ask_first: bool = ..., packed_reply: bool = ..., remember_program: bool = ..., heartbeats: bool = ..., short_chunks: bool = ...) -> None: ...

class Backward(_message.Message):
    __slots__ = ("wanted", "cotangents", "seeded", "saved")
    WANTED_FIELD_NUMBER: _ClassVar[int]
    COTANGENTS_FIELD_NUMBER: _ClassVar[int]
    SEEDED_FIELD_NUMBER: _ClassVar[int]
    SAVED_FIELD_NUMBER: _ClassVar[int]
    wanted: _containers.RepeatedScalarFieldContainer[int]
    cotangents: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    seeded: _containers.RepeatedScalarFieldContainer[int]
    saved: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    def __init__(self, wanted: _Optional[_Iterable[int]] = ..., cotangents: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., seeded: _Optional[_Iterable[int]] = ..., saved: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ...) -> None: ...

class UnaryRequest(_message.Message):
    __slots__ = ("chunk", "call", "x")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class RoundRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "decimals")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    DECIMALS_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    decimals: int
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., decimals: _Optional[int] = ...) -> None: ...

class NanToNumRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "nan", "posinf", "neginf")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    NAN_FIELD_NUMBER: _ClassVar[int]
    POSINF_FIELD_NUMBER: _ClassVar[int]
    NEGINF_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    nan: float
    posinf: float
    neginf: float
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., nan: _Optional[float] = ..., posinf: _Optional[float] = ..., neginf: _Optional[float] = ...) -> None: ...

class LeakyReluRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "negative_slope")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    NEGATIVE_SLOPE_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    negative_slope: float
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., negative_slope: _Optional[float] = ...) -> None: ...

class EluRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "alpha", "scale", "input_scale")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    INPUT_SCALE_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    alpha: float
    scale: float
    input_scale: float
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., alpha: _Optional[float] = ..., scale: _Optional[float] = ..., input_scale: _Optional[float] = ...) -> None: ...

class GeluRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "approximate")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    APPROXIMATE_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    approximate: str
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., approximate: _Optional[str] = ...) -> None: ...

class PowRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "p")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    P_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    p: _tensor_pb2.Scalar
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., p: _Optional[_Union[_tensor_pb2.Scalar, _Mapping]] = ...) -> None: ...

class AddRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "y", "alpha", "union")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    UNION_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    y: _tensor_pb2.Tensor
    alpha: _tensor_pb2.Scalar
    union: bool
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., y: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., alpha: _Optional[_Union[_tensor_pb2.Scalar, _Mapping]] = ..., union: bool = ...) -> None: ...

class MulRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "y", "union")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    UNION_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    y: _tensor_pb2.Tensor
    union: bool
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., y: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., union: bool = ...) -> None: ...

class ProductRequest(_message.Message):
    __slots__ = ("chunk", "call", "a", "b")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    a: _tensor_pb2.Tensor
    b: _tensor_pb2.Tensor
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., a: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., b: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class AddmmRequest(_message.Message):
    __slots__ = ("chunk", "call", "c", "a", "b", "beta", "alpha")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    C_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    c: _tensor_pb2.Tensor
    a: _tensor_pb2.Tensor
    b: _tensor_pb2.Tensor
    beta: _tensor_pb2.Scalar
    alpha: _tensor_pb2.Scalar
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., c: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., a: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., b: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., beta: _Optional[_Union[_tensor_pb2.Scalar, _Mapping]] = ..., alpha: _Optional[_Union[_tensor_pb2.Scalar, _Mapping]] = ...) -> None: ...

class MmReduceRequest(_message.Message):
    __slots__ = ("chunk", "call", "a", "b", "reduce")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    REDUCE_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    a: _tensor_pb2.Tensor
    b: _tensor_pb2.Tensor
    reduce: str
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., a: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., b: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., reduce: _Optional[str] = ...) -> None: ...

class CgRequest(_message.Message):
    __slots__ = ("chunk", "call", "a", "b", "rtol", "maxiter")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    RTOL_FIELD_NUMBER: _ClassVar[int]
    MAXITER_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    a: _tensor_pb2.Tensor
    b: _tensor_pb2.Tensor
    rtol: float
    maxiter: int
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., a: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., b: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., rtol: _Optional[float] = ..., maxiter: _Optional[int] = ...) -> None: ...

class CgFromRequest(_message.Message):
    __slots__ = ("chunk", "call", "a", "b", "x0", "rtol", "maxiter")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    X0_FIELD_NUMBER: _ClassVar[int]
    RTOL_FIELD_NUMBER: _ClassVar[int]
    MAXITER_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    a: _tensor_pb2.Tensor
    b: _tensor_pb2.Tensor
    x0: _tensor_pb2.Tensor
    rtol: float
    maxiter: int
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., a: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., b: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., x0: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., rtol: _Optional[float] = ..., maxiter: _Optional[int] = ...) -> None: ...

class SolveRequest(_message.Message):
    __slots__ = ("chunk", "call", "a", "b", "method", "rtol", "maxiter")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    RTOL_FIELD_NUMBER: _ClassVar[int]
    MAXITER_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    a: _tensor_pb2.Tensor
    b: _tensor_pb2.Tensor
    method: str
    rtol: float
    maxiter: int
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., a: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., b: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., method: _Optional[str] = ..., rtol: _Optional[float] = ..., maxiter: _Optional[int] = ...) -> None: ...

class SolveFromRequest(_message.Message):
    __slots__ = ("chunk", "call", "a", "b", "x0", "method", "rtol", "maxiter")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    X0_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    RTOL_FIELD_NUMBER: _ClassVar[int]
    MAXITER_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    a: _tensor_pb2.Tensor
    b: _tensor_pb2.Tensor
    x0: _tensor_pb2.Tensor
    method: str
    rtol: float
    maxiter: int
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., a: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., b: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., x0: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., method: _Optional[str] = ..., rtol: _Optional[float] = ..., maxiter: _Optional[int] = ...) -> None: ...

class LstsqRequest(_message.Message):
    __slots__ = ("chunk", "call", "a", "b", "damp", "rtol", "maxiter")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    DAMP_FIELD_NUMBER: _ClassVar[int]
    RTOL_FIELD_NUMBER: _ClassVar[int]
    MAXITER_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    a: _tensor_pb2.Tensor
    b: _tensor_pb2.Tensor
    damp: float
    rtol: float
    maxiter: int
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., a: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., b: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., damp: _Optional[float] = ..., rtol: _Optional[float] = ..., maxiter: _Optional[int] = ...) -> None: ...

class LsqrRequest(_message.Message):
    __slots__ = ("chunk", "call", "a", "b", "damp", "atol", "btol", "conlim", "maxiter", "lsmr")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    DAMP_FIELD_NUMBER: _ClassVar[int]
    ATOL_FIELD_NUMBER: _ClassVar[int]
    BTOL_FIELD_NUMBER: _ClassVar[int]
    CONLIM_FIELD_NUMBER: _ClassVar[int]
    MAXITER_FIELD_NUMBER: _ClassVar[int]
    LSMR_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    a: _tensor_pb2.Tensor
    b: _tensor_pb2.Tensor
    damp: float
    atol: float
    btol: float
    conlim: float
    maxiter: int
    lsmr: bool
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., a: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., b: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., damp: _Optional[float] = ..., atol: _Optional[float] = ..., btol: _Optional[float] = ..., conlim: _Optional[float] = ..., maxiter: _Optional[int] = ..., lsmr: bool = ...) -> None: ...

class EigshRequest(_message.Message):
    __slots__ = ("chunk", "call", "a", "k", "which", "sigma")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    WHICH_FIELD_NUMBER: _ClassVar[int]
    SIGMA_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    a: _tensor_pb2.Tensor
    k: int
    which: str
    sigma: float
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., a: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., k: _Optional[int] = ..., which: _Optional[str] = ..., sigma: _Optional[float] = ...) -> None: ...

class EigshGeneralizedRequest(_message.Message):
    __slots__ = ("chunk", "call", "a", "m", "k", "which", "sigma")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    M_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    WHICH_FIELD_NUMBER: _ClassVar[int]
    SIGMA_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    a: _tensor_pb2.Tensor
    m: _tensor_pb2.Tensor
    k: int
    which: str
    sigma: float
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., a: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., m: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., k: _Optional[int] = ..., which: _Optional[str] = ..., sigma: _Optional[float] = ...) -> None: ...

class SvdsRequest(_message.Message):
    __slots__ = ("chunk", "call", "a", "k")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    a: _tensor_pb2.Tensor
    k: int
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., a: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., k: _Optional[int] = ...) -> None: ...

class SoftmaxRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "dim")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    dim: int
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[int] = ...) -> None: ...

class ReduceRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "dim", "keepdim")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    KEEPDIM_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    dim: _containers.RepeatedScalarFieldContainer[int]
    keepdim: bool
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[_Iterable[int]] = ..., keepdim: bool = ...) -> None: ...

class NormRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "p")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    P_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    p: float
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., p: _Optional[float] = ...) -> None: ...

class TransposeRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "dim0", "dim1")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    DIM0_FIELD_NUMBER: _ClassVar[int]
    DIM1_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    dim0: int
    dim1: int
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim0: _Optional[int] = ..., dim1: _Optional[int] = ...) -> None: ...

class MaskRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "mask")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    mask: _tensor_pb2.Tensor
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., mask: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class ToSparseRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "sparse_dim")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    SPARSE_DIM_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    sparse_dim: int
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., sparse_dim: _Optional[int] = ...) -> None: ...

class ValuesRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "count")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    count: int
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., count: _Optional[int] = ...) -> None: ...

class WithValuesRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "values")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    values: _tensor_pb2.Tensor
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., values: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class C2cRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "dim", "lengths", "norm", "forward")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    NORM_FIELD_NUMBER: _ClassVar[int]
    FORWARD_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    dim: _containers.RepeatedScalarFieldContainer[int]
    lengths: _containers.RepeatedScalarFieldContainer[int]
    norm: str
    forward: bool
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[_Iterable[int]] = ..., lengths: _Optional[_Iterable[int]] = ..., norm: _Optional[str] = ..., forward: bool = ...) -> None: ...

class R2cRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "dim", "lengths", "norm", "forward", "onesided")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    NORM_FIELD_NUMBER: _ClassVar[int]
    FORWARD_FIELD_NUMBER: _ClassVar[int]
    ONESIDED_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    dim: _containers.RepeatedScalarFieldContainer[int]
    lengths: _containers.RepeatedScalarFieldContainer[int]
    norm: str
    forward: bool
    onesided: bool
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[_Iterable[int]] = ..., lengths: _Optional[_Iterable[int]] = ..., norm: _Optional[str] = ..., forward: bool = ..., onesided: bool = ...) -> None: ...

class C2rRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "dim", "lengths", "norm", "forward")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    NORM_FIELD_NUMBER: _ClassVar[int]
    FORWARD_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    dim: _containers.RepeatedScalarFieldContainer[int]
    lengths: _containers.RepeatedScalarFieldContainer[int]
    norm: str
    forward: bool
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[_Iterable[int]] = ..., lengths: _Optional[_Iterable[int]] = ..., norm: _Optional[str] = ..., forward: bool = ...) -> None: ...

class RealTransformRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "dim", "lengths", "type", "norm", "inverse", "orthogonalize")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    NORM_FIELD_NUMBER: _ClassVar[int]
    INVERSE_FIELD_NUMBER: _ClassVar[int]
    ORTHOGONALIZE_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    dim: _containers.RepeatedScalarFieldContainer[int]
    lengths: _containers.RepeatedScalarFieldContainer[int]
    type: int
    norm: str
    inverse: bool
    orthogonalize: bool
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[_Iterable[int]] = ..., lengths: _Optional[_Iterable[int]] = ..., type: _Optional[int] = ..., norm: _Optional[str] = ..., inverse: bool = ..., orthogonalize: bool = ...) -> None: ...

class ShiftRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "dim")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    dim: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[_Iterable[int]] = ...) -> None: ...

class NanmedianRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "dim", "keepdim", "mode", "dtype", "return_indices")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    KEEPDIM_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    RETURN_INDICES_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    dim: _containers.RepeatedScalarFieldContainer[int]
    keepdim: bool
    mode: str
    dtype: _tensor_pb2.DType
    return_indices: bool
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[_Iterable[int]] = ..., keepdim: bool = ..., mode: _Optional[str] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ..., return_indices: bool = ...) -> None: ...

class NanmedianFilterRequest(_message.Message):
    __slots__ = ("chunk", "call", "x", "size", "origin", "mode", "cval", "middle", "dtype")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    CVAL_FIELD_NUMBER: _ClassVar[int]
    MIDDLE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: Call
    x: _tensor_pb2.Tensor
    size: _containers.RepeatedScalarFieldContainer[int]
    origin: _containers.RepeatedScalarFieldContainer[int]
    mode: str
    cval: _tensor_pb2.Scalar
    middle: str
    dtype: _tensor_pb2.DType
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., size: _Optional[_Iterable[int]] = ..., origin: _Optional[_Iterable[int]] = ..., mode: _Optional[str] = ..., cval: _Optional[_Union[_tensor_pb2.Scalar, _Mapping]] = ..., middle: _Optional[str] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ...) -> None: ...
