from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    D_TYPE_UNSPECIFIED: _ClassVar[DType]
    D_TYPE_BOOL: _ClassVar[DType]
    D_TYPE_INT8: _ClassVar[DType]
    D_TYPE_INT16: _ClassVar[DType]
    D_TYPE_INT32: _ClassVar[DType]
    D_TYPE_INT64: _ClassVar[DType]
    D_TYPE_UINT8: _ClassVar[DType]
    D_TYPE_UINT16: _ClassVar[DType]
    D_TYPE_FLOAT16: _ClassVar[DType]
    D_TYPE_BFLOAT16: _ClassVar[DType]
    D_TYPE_FLOAT32: _ClassVar[DType]
    D_TYPE_FLOAT64: _ClassVar[DType]
    D_TYPE_COMPLEX64: _ClassVar[DType]
    D_TYPE_COMPLEX128: _ClassVar[DType]
    D_TYPE_UINT32: _ClassVar[DType]
    D_TYPE_UINT64: _ClassVar[DType]
D_TYPE_UNSPECIFIED: DType
D_TYPE_BOOL: DType
D_TYPE_INT8: DType
D_TYPE_INT16: DType
D_TYPE_INT32: DType
D_TYPE_INT64: DType
D_TYPE_UINT8: DType
D_TYPE_UINT16: DType
D_TYPE_FLOAT16: DType
D_TYPE_BFLOAT16: DType
D_TYPE_FLOAT32: DType
D_TYPE_FLOAT64: DType
D_TYPE_COMPLEX64: DType
D_TYPE_COMPLEX128: DType
D_TYPE_UINT32: DType
D_TYPE_UINT64: DType

class Buffer(_message.Message):
    __slots__ = ("data", "streamed_bytes")
    DATA_FIELD_NUMBER: _ClassVar[int]
    STREAMED_BYTES_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    streamed_bytes: int
    def __init__(self, data: _Optional[bytes] = ..., streamed_bytes: _Optional[int] = ...) -> None: ...

class Dense(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: Buffer
    def __init__(self, values: _Optional[_Union[Buffer, _Mapping]] = ...) -> None: ...

class Coo(_message.Message):
    __slots__ = ("sparse_dim", "nnz", "index_type", "indices", "values")
    SPARSE_DIM_FIELD_NUMBER: _ClassVar[int]
    NNZ_FIELD_NUMBER: _ClassVar[int]
    INDEX_TYPE_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    sparse_dim: int
    nnz: int
    index_type: DType
    indices: Buffer
    values: Buffer
    def __init__(self, sparse_dim: _Optional[int] = ..., nnz: _Optional[int] = ..., index_type: _Optional[_Union[DType, str]] = ..., indices: _Optional[_Union[Buffer, _Mapping]] = ..., values: _Optional[_Union[Buffer, _Mapping]] = ...) -> None: ...

class Csr(_message.Message):
    __slots__ = ("nnz", "index_type", "crow", "col", "values")
    NNZ_FIELD_NUMBER: _ClassVar[int]
    INDEX_TYPE_FIELD_NUMBER: _ClassVar[int]
    CROW_FIELD_NUMBER: _ClassVar[int]
    COL_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    nnz: int
    index_type: DType
    crow: Buffer
    col: Buffer
    values: Buffer
    def __init__(self, nnz: _Optional[int] = ..., index_type: _Optional[_Union[DType, str]] = ..., crow: _Optional[_Union[Buffer, _Mapping]] = ..., col: _Optional[_Union[Buffer, _Mapping]] = ..., values: _Optional[_Union[Buffer, _Mapping]] = ...) -> None: ...

class Complex(_message.Message):
    __slots__ = ("real", "imag")
    REAL_FIELD_NUMBER: _ClassVar[int]
    IMAG_FIELD_NUMBER: _ClassVar[int]
    real: float
    imag: float
    def __init__(self, real: _Optional[float] = ..., imag: _Optional[float] = ...) -> None: ...

class Scalar(_message.Message):
    __slots__ = ("boolean", "integer", "real", "complex")
    BOOLEAN_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    COMPLEX_FIELD_NUMBER: _ClassVar[int]
    boolean: bool
    integer: int
    real: float
    complex: Complex
    def __init__(self, boolean: bool = ..., integer: _Optional[int] = ..., real: _Optional[float] = ..., complex: _Optional[_Union[Complex, _Mapping]] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ("dtype", "shape", "dense", "coo", "csr", "scalar", "ref", "keep_as", "kept_as", "pattern_of")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DENSE_FIELD_NUMBER: _ClassVar[int]
    COO_FIELD_NUMBER: _ClassVar[int]
    CSR_FIELD_NUMBER: _ClassVar[int]
    SCALAR_FIELD_NUMBER: _ClassVar[int]
    REF_FIELD_NUMBER: _ClassVar[int]
    KEEP_AS_FIELD_NUMBER: _ClassVar[int]
    KEPT_AS_FIELD_NUMBER: _ClassVar[int]
    PATTERN_OF_FIELD_NUMBER: _ClassVar[int]
    dtype: DType
    shape: _containers.RepeatedScalarFieldContainer[int]
    dense: Dense
    coo: Coo
    csr: Csr
    scalar: Scalar
    ref: int
    keep_as: bytes
    kept_as: bytes
    pattern_of: int
    def __init__(self, dtype: _Optional[_Union[DType, str]] = ..., shape: _Optional[_Iterable[int]] = ..., dense: _Optional[_Union[Dense, _Mapping]] = ..., coo: _Optional[_Union[Coo, _Mapping]] = ..., csr: _Optional[_Union[Csr, _Mapping]] = ..., scalar: _Optional[_Union[Scalar, _Mapping]] = ..., ref: _Optional[int] = ..., keep_as: _Optional[bytes] = ..., kept_as: _Optional[bytes] = ..., pattern_of: _Optional[int] = ...) -> None: ...
