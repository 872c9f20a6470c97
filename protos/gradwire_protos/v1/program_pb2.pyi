from gradwire_protos.v1 import ops_pb2 as _ops_pb2
from gradwire_protos.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Retention(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    RETENTION_UNSPECIFIED: _ClassVar[Retention]
    RETENTION_REBUILDABLE: _ClassVar[Retention]
    RETENTION_IRREPLACEABLE: _ClassVar[Retention]
RETENTION_UNSPECIFIED: Retention
RETENTION_REBUILDABLE: Retention
RETENTION_IRREPLACEABLE: Retention

class Program(_message.Message):
    __slots__ = ("nodes", "outputs")
    NODES_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    outputs: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., outputs: _Optional[_Iterable[int]] = ...) -> None: ...

class ProgramRequest(_message.Message):
    __slots__ = ("chunk", "call", "inputs", "program", "flush", "repeat")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    FLUSH_FIELD_NUMBER: _ClassVar[int]
    REPEAT_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    call: _ops_pb2.Call
    inputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    program: Program
    flush: Flush
    repeat: Repeat
    def __init__(self, chunk: _Optional[bytes] = ..., call: _Optional[_Union[_ops_pb2.Call, _Mapping]] = ..., inputs: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., program: _Optional[_Union[Program, _Mapping]] = ..., flush: _Optional[_Union[Flush, _Mapping]] = ..., repeat: _Optional[_Union[Repeat, _Mapping]] = ...) -> None: ...

class Flush(_message.Message):
    __slots__ = ("keep_as", "send", "donated", "other_live_bytes", "remember_as", "release", "retention")
    KEEP_AS_FIELD_NUMBER: _ClassVar[int]
    SEND_FIELD_NUMBER: _ClassVar[int]
    DONATED_FIELD_NUMBER: _ClassVar[int]
    OTHER_LIVE_BYTES_FIELD_NUMBER: _ClassVar[int]
    REMEMBER_AS_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    RETENTION_FIELD_NUMBER: _ClassVar[int]
    keep_as: _containers.RepeatedScalarFieldContainer[bytes]
    send: _containers.RepeatedScalarFieldContainer[int]
    donated: _containers.RepeatedScalarFieldContainer[int]
    other_live_bytes: int
    remember_as: bytes
    release: _containers.RepeatedScalarFieldContainer[bytes]
    retention: Retention
    def __init__(self, keep_as: _Optional[_Iterable[bytes]] = ..., send: _Optional[_Iterable[int]] = ..., donated: _Optional[_Iterable[int]] = ..., other_live_bytes: _Optional[int] = ..., remember_as: _Optional[bytes] = ..., release: _Optional[_Iterable[bytes]] = ..., retention: _Optional[_Union[Retention, str]] = ...) -> None: ...

class Repeat(_message.Message):
    __slots__ = ("of", "frames", "changed", "numbers", "other_live_bytes")
    OF_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    CHANGED_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    OTHER_LIVE_BYTES_FIELD_NUMBER: _ClassVar[int]
    of: bytes
    frames: bytes
    changed: _containers.RepeatedScalarFieldContainer[int]
    numbers: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Scalar]
    other_live_bytes: int
    def __init__(self, of: _Optional[bytes] = ..., frames: _Optional[bytes] = ..., changed: _Optional[_Iterable[int]] = ..., numbers: _Optional[_Iterable[_Union[_tensor_pb2.Scalar, _Mapping]]] = ..., other_live_bytes: _Optional[int] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ("prefer_double", "vjp", "named", "remembered", "scan", "abs", "neg", "sqrt", "relu", "tanh", "conj", "pow", "add", "sub", "mul", "div", "sparse_mm", "sparse_addmm", "smm", "hspmm", "sspaddmm", "sparse_sampled_addmm", "sparse_softmax", "sparse_cg", "sparse_values", "sum", "norm", "coalesce", "transpose", "t", "sparse_mask", "to_dense", "to_sparse", "to_sparse_csr", "is_nonzero", "fft_c2c", "fft_r2c", "fft_c2r", "fft_fftshift", "fft_ifftshift", "nanmedian", "matmul", "einsum", "reshape", "permute", "cat", "pad", "slice", "index_select", "gather", "mean", "nansum", "nanmean", "exp", "log", "real", "imag", "isnan", "bitwise_not", "detach", "gelu", "leaky_relu", "log_softmax", "eq", "ne", "lt", "le", "gt", "ge", "bitwise_and", "bitwise_or", "where", "to", "coo", "csr")
    PREFER_DOUBLE_FIELD_NUMBER: _ClassVar[int]
    VJP_FIELD_NUMBER: _ClassVar[int]
    NAMED_FIELD_NUMBER: _ClassVar[int]
    REMEMBERED_FIELD_NUMBER: _ClassVar[int]
    SCAN_FIELD_NUMBER: _ClassVar[int]
    ABS_FIELD_NUMBER: _ClassVar[int]
    NEG_FIELD_NUMBER: _ClassVar[int]
    SQRT_FIELD_NUMBER: _ClassVar[int]
    RELU_FIELD_NUMBER: _ClassVar[int]
    TANH_FIELD_NUMBER: _ClassVar[int]
    CONJ_FIELD_NUMBER: _ClassVar[int]
    POW_FIELD_NUMBER: _ClassVar[int]
    ADD_FIELD_NUMBER: _ClassVar[int]
    SUB_FIELD_NUMBER: _ClassVar[int]
    MUL_FIELD_NUMBER: _ClassVar[int]
    DIV_FIELD_NUMBER: _ClassVar[int]
    SPARSE_MM_FIELD_NUMBER: _ClassVar[int]
    SPARSE_ADDMM_FIELD_NUMBER: _ClassVar[int]
    SMM_FIELD_NUMBER: _ClassVar[int]
    HSPMM_FIELD_NUMBER: _ClassVar[int]
    SSPADDMM_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SAMPLED_ADDMM_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SOFTMAX_FIELD_NUMBER: _ClassVar[int]
    SPARSE_CG_FIELD_NUMBER: _ClassVar[int]
    SPARSE_VALUES_FIELD_NUMBER: _ClassVar[int]
    SUM_FIELD_NUMBER: _ClassVar[int]
    NORM_FIELD_NUMBER: _ClassVar[int]
    COALESCE_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_FIELD_NUMBER: _ClassVar[int]
    T_FIELD_NUMBER: _ClassVar[int]
    SPARSE_MASK_FIELD_NUMBER: _ClassVar[int]
    TO_DENSE_FIELD_NUMBER: _ClassVar[int]
    TO_SPARSE_FIELD_NUMBER: _ClassVar[int]
    TO_SPARSE_CSR_FIELD_NUMBER: _ClassVar[int]
    IS_NONZERO_FIELD_NUMBER: _ClassVar[int]
    FFT_C2C_FIELD_NUMBER: _ClassVar[int]
    FFT_R2C_FIELD_NUMBER: _ClassVar[int]
    FFT_C2R_FIELD_NUMBER: _ClassVar[int]
    FFT_FFTSHIFT_FIELD_NUMBER: _ClassVar[int]
    FFT_IFFTSHIFT_FIELD_NUMBER: _ClassVar[int]
    NANMEDIAN_FIELD_NUMBER: _ClassVar[int]
    MATMUL_FIELD_NUMBER: _ClassVar[int]
    EINSUM_FIELD_NUMBER: _ClassVar[int]
    RESHAPE_FIELD_NUMBER: _ClassVar[int]
    PERMUTE_FIELD_NUMBER: _ClassVar[int]
    CAT_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    SLICE_FIELD_NUMBER: _ClassVar[int]
    INDEX_SELECT_FIELD_NUMBER: _ClassVar[int]
    GATHER_FIELD_NUMBER: _ClassVar[int]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    NANSUM_FIELD_NUMBER: _ClassVar[int]
    NANMEAN_FIELD_NUMBER: _ClassVar[int]
    EXP_FIELD_NUMBER: _ClassVar[int]
    LOG_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    IMAG_FIELD_NUMBER: _ClassVar[int]
    ISNAN_FIELD_NUMBER: _ClassVar[int]
    BITWISE_NOT_FIELD_NUMBER: _ClassVar[int]
    DETACH_FIELD_NUMBER: _ClassVar[int]
    GELU_FIELD_NUMBER: _ClassVar[int]
    LEAKY_RELU_FIELD_NUMBER: _ClassVar[int]
    LOG_SOFTMAX_FIELD_NUMBER: _ClassVar[int]
    EQ_FIELD_NUMBER: _ClassVar[int]
    NE_FIELD_NUMBER: _ClassVar[int]
    LT_FIELD_NUMBER: _ClassVar[int]
    LE_FIELD_NUMBER: _ClassVar[int]
    GT_FIELD_NUMBER: _ClassVar[int]
    GE_FIELD_NUMBER: _ClassVar[int]
    BITWISE_AND_FIELD_NUMBER: _ClassVar[int]
    BITWISE_OR_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    COO_FIELD_NUMBER: _ClassVar[int]
    CSR_FIELD_NUMBER: _ClassVar[int]
    prefer_double: bool
    vjp: Vjp
    named: NamedOp
    remembered: bytes
    scan: Scan
    abs: _ops_pb2.UnaryRequest
    neg: _ops_pb2.UnaryRequest
    sqrt: _ops_pb2.UnaryRequest
    relu: _ops_pb2.UnaryRequest
    tanh: _ops_pb2.UnaryRequest
    conj: _ops_pb2.UnaryRequest
    pow: _ops_pb2.PowRequest
    add: _ops_pb2.AddRequest
    sub: _ops_pb2.AddRequest
    mul: _ops_pb2.MulRequest
    div: _ops_pb2.MulRequest
    sparse_mm: _ops_pb2.ProductRequest
    sparse_addmm: _ops_pb2.AddmmRequest
    smm: _ops_pb2.ProductRequest
    hspmm: _ops_pb2.ProductRequest
    sspaddmm: _ops_pb2.AddmmRequest
    sparse_sampled_addmm: _ops_pb2.AddmmRequest
    sparse_softmax: _ops_pb2.SoftmaxRequest
    sparse_cg: _ops_pb2.CgRequest
    sparse_values: _ops_pb2.ValuesRequest
    sum: _ops_pb2.ReduceRequest
    norm: _ops_pb2.NormRequest
    coalesce: _ops_pb2.UnaryRequest
    transpose: _ops_pb2.TransposeRequest
    t: _ops_pb2.UnaryRequest
    sparse_mask: _ops_pb2.MaskRequest
    to_dense: _ops_pb2.UnaryRequest
    to_sparse: _ops_pb2.ToSparseRequest
    to_sparse_csr: _ops_pb2.UnaryRequest
    is_nonzero: _ops_pb2.UnaryRequest
    fft_c2c: _ops_pb2.C2cRequest
    fft_r2c: _ops_pb2.R2cRequest
    fft_c2r: _ops_pb2.C2rRequest
    fft_fftshift: _ops_pb2.ShiftRequest
    fft_ifftshift: _ops_pb2.ShiftRequest
    nanmedian: _ops_pb2.NanmedianRequest
    matmul: _ops_pb2.ProductRequest
    einsum: EinsumArgs
    reshape: ReshapeArgs
    permute: PermuteArgs
    cat: CatArgs
    pad: PadArgs
    slice: SliceArgs
    index_select: IndexArgs
    gather: IndexArgs
    mean: _ops_pb2.ReduceRequest
    nansum: _ops_pb2.ReduceRequest
    nanmean: _ops_pb2.ReduceRequest
    exp: _ops_pb2.UnaryRequest
    log: _ops_pb2.UnaryRequest
    real: _ops_pb2.UnaryRequest
    imag: _ops_pb2.UnaryRequest
    isnan: _ops_pb2.UnaryRequest
    bitwise_not: _ops_pb2.UnaryRequest
    detach: _ops_pb2.UnaryRequest
    gelu: GeluArgs
    leaky_relu: LeakyReluArgs
    log_softmax: _ops_pb2.SoftmaxRequest
    eq: PairArgs
    ne: PairArgs
    lt: PairArgs
    le: PairArgs
    gt: PairArgs
    ge: PairArgs
    bitwise_and: PairArgs
    bitwise_or: PairArgs
    where: WhereArgs
    to: ToArgs
    coo: CooPartsArgs
    csr: CsrPartsArgs
    def __init__(self, prefer_double: bool = ..., vjp: _Optional[_Union[Vjp, _Mapping]] = ..., named: _Optional[_Union[NamedOp, _Mapping]] = ..., remembered: _Optional[bytes] = ..., scan: _Optional[_Union[Scan, _Mapping]] = ..., abs: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., neg: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., sqrt: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., relu: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., tanh: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., conj: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., pow: _Optional[_Union[_ops_pb2.PowRequest, _Mapping]] = ..., add: _Optional[_Union[_ops_pb2.AddRequest, _Mapping]] = ..., sub: _Optional[_Union[_ops_pb2.AddRequest, _Mapping]] = ..., mul: _Optional[_Union[_ops_pb2.MulRequest, _Mapping]] = ..., div: _Optional[_Union[_ops_pb2.MulRequest, _Mapping]] = ..., sparse_mm: _Optional[_Union[_ops_pb2.ProductRequest, _Mapping]] = ..., sparse_addmm: _Optional[_Union[_ops_pb2.AddmmRequest, _Mapping]] = ..., smm: _Optional[_Union[_ops_pb2.ProductRequest, _Mapping]] = ..., hspmm: _Optional[_Union[_ops_pb2.ProductRequest, _Mapping]] = ..., sspaddmm: _Optional[_Union[_ops_pb2.AddmmRequest, _Mapping]] = ..., sparse_sampled_addmm: _Optional[_Union[_ops_pb2.AddmmRequest, _Mapping]] = ..., sparse_softmax: _Optional[_Union[_ops_pb2.SoftmaxRequest, _Mapping]] = ..., sparse_cg: _Optional[_Union[_ops_pb2.CgRequest, _Mapping]] = ..., sparse_values: _Optional[_Union[_ops_pb2.ValuesRequest, _Mapping]] = ..., sum: _Optional[_Union[_ops_pb2.ReduceRequest, _Mapping]] = ..., norm: _Optional[_Union[_ops_pb2.NormRequest, _Mapping]] = ..., coalesce: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., transpose: _Optional[_Union[_ops_pb2.TransposeRequest, _Mapping]] = ..., t: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., sparse_mask: _Optional[_Union[_ops_pb2.MaskRequest, _Mapping]] = ..., to_dense: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., to_sparse: _Optional[_Union[_ops_pb2.ToSparseRequest, _Mapping]] = ..., to_sparse_csr: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., is_nonzero: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., fft_c2c: _Optional[_Union[_ops_pb2.C2cRequest, _Mapping]] = ..., fft_r2c: _Optional[_Union[_ops_pb2.R2cRequest, _Mapping]] = ..., fft_c2r: _Optional[_Union[_ops_pb2.C2rRequest, _Mapping]] = ..., fft_fftshift: _Optional[_Union[_ops_pb2.ShiftRequest, _Mapping]] = ..., fft_ifftshift: _Optional[_Union[_ops_pb2.ShiftRequest, _Mapping]] = ..., nanmedian: _Optional[_Union[_ops_pb2.NanmedianRequest, _Mapping]] = ..., matmul: _Optional[_Union[_ops_pb2.ProductRequest, _Mapping]] = ..., einsum: _Optional[_Union[EinsumArgs, _Mapping]] = ..., reshape: _Optional[_Union[ReshapeArgs, _Mapping]] = ..., permute: _Optional[_Union[PermuteArgs, _Mapping]] = ..., cat: _Optional[_Union[CatArgs, _Mapping]] = ..., pad: _Optional[_Union[PadArgs, _Mapping]] = ..., slice: _Optional[_Union[SliceArgs, _Mapping]] = ..., index_select: _Optional[_Union[IndexArgs, _Mapping]] = ..., gather: _Optional[_Union[IndexArgs, _Mapping]] = ..., mean: _Optional[_Union[_ops_pb2.ReduceRequest, _Mapping]] = ..., nansum: _Optional[_Union[_ops_pb2.ReduceRequest, _Mapping]] = ..., nanmean: _Optional[_Union[_ops_pb2.ReduceRequest, _Mapping]] = ..., exp: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., log: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., real: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., imag: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., isnan: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., bitwise_not: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., detach: _Optional[_Union[_ops_pb2.UnaryRequest, _Mapping]] = ..., gelu: _Optional[_Union[GeluArgs, _Mapping]] = ..., leaky_relu: _Optional[_Union[LeakyReluArgs, _Mapping]] = ..., log_softmax: _Optional[_Union[_ops_pb2.SoftmaxRequest, _Mapping]] = ..., eq: _Optional[_Union[PairArgs, _Mapping]] = ..., ne: _Optional[_Union[PairArgs, _Mapping]] = ..., lt: _Optional[_Union[PairArgs, _Mapping]] = ..., le: _Optional[_Union[PairArgs, _Mapping]] = ..., gt: _Optional[_Union[PairArgs, _Mapping]] = ..., ge: _Optional[_Union[PairArgs, _Mapping]] = ..., bitwise_and: _Optional[_Union[PairArgs, _Mapping]] = ..., bitwise_or: _Optional[_Union[PairArgs, _Mapping]] = ..., where: _Optional[_Union[WhereArgs, _Mapping]] = ..., to: _Optional[_Union[ToArgs, _Mapping]] = ..., coo: _Optional[_Union[CooPartsArgs, _Mapping]] = ..., csr: _Optional[_Union[CsrPartsArgs, _Mapping]] = ...) -> None: ...

class NamedOp(_message.Message):
    __slots__ = ("name", "operands", "attributes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    name: str
    operands: _containers.RepeatedScalarFieldContainer[int]
    attributes: _containers.RepeatedCompositeFieldContainer[Attribute]
    def __init__(self, name: _Optional[str] = ..., operands: _Optional[_Iterable[int]] = ..., attributes: _Optional[_Iterable[_Union[Attribute, _Mapping]]] = ...) -> None: ...

class Attribute(_message.Message):
    __slots__ = ("name", "number", "integers", "text", "dtype")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    INTEGERS_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    number: _tensor_pb2.Scalar
    integers: Integers
    text: str
    dtype: _tensor_pb2.DType
    def __init__(self, name: _Optional[str] = ..., number: _Optional[_Union[_tensor_pb2.Scalar, _Mapping]] = ..., integers: _Optional[_Union[Integers, _Mapping]] = ..., text: _Optional[str] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ...) -> None: ...

class Integers(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, values: _Optional[_Iterable[int]] = ...) -> None: ...

class Vjp(_message.Message):
    __slots__ = ("operands", "program", "wanted", "seeded", "saved", "with_outputs")
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    WANTED_FIELD_NUMBER: _ClassVar[int]
    SEEDED_FIELD_NUMBER: _ClassVar[int]
    SAVED_FIELD_NUMBER: _ClassVar[int]
    WITH_OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    operands: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    program: Program
    wanted: _containers.RepeatedScalarFieldContainer[int]
    seeded: _containers.RepeatedScalarFieldContainer[int]
    saved: _containers.RepeatedScalarFieldContainer[int]
    with_outputs: bool
    def __init__(self, operands: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., program: _Optional[_Union[Program, _Mapping]] = ..., wanted: _Optional[_Iterable[int]] = ..., seeded: _Optional[_Iterable[int]] = ..., saved: _Optional[_Iterable[int]] = ..., with_outputs: bool = ...) -> None: ...

class Scan(_message.Message):
    __slots__ = ("operands", "body", "turns", "carries", "sequences", "seeds", "first_turn", "history")
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    BODY_FIELD_NUMBER: _ClassVar[int]
    TURNS_FIELD_NUMBER: _ClassVar[int]
    CARRIES_FIELD_NUMBER: _ClassVar[int]
    SEQUENCES_FIELD_NUMBER: _ClassVar[int]
    SEEDS_FIELD_NUMBER: _ClassVar[int]
    FIRST_TURN_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    operands: _containers.RepeatedScalarFieldContainer[int]
    body: Program
    turns: int
    carries: int
    sequences: int
    seeds: int
    first_turn: int
    history: Scan
    def __init__(self, operands: _Optional[_Iterable[int]] = ..., body: _Optional[_Union[Program, _Mapping]] = ..., turns: _Optional[int] = ..., carries: _Optional[int] = ..., sequences: _Optional[int] = ..., seeds: _Optional[int] = ..., first_turn: _Optional[int] = ..., history: _Optional[_Union[Scan, _Mapping]] = ...) -> None: ...

class PairArgs(_message.Message):
    __slots__ = ("x", "y")
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    x: _tensor_pb2.Tensor
    y: _tensor_pb2.Tensor
    def __init__(self, x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., y: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class EinsumArgs(_message.Message):
    __slots__ = ("operands", "equation")
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    EQUATION_FIELD_NUMBER: _ClassVar[int]
    operands: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    equation: str
    def __init__(self, operands: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., equation: _Optional[str] = ...) -> None: ...

class ReshapeArgs(_message.Message):
    __slots__ = ("x", "shape")
    X_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    x: _tensor_pb2.Tensor
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...

class PermuteArgs(_message.Message):
    __slots__ = ("x", "dims")
    X_FIELD_NUMBER: _ClassVar[int]
    DIMS_FIELD_NUMBER: _ClassVar[int]
    x: _tensor_pb2.Tensor
    dims: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dims: _Optional[_Iterable[int]] = ...) -> None: ...

class CatArgs(_message.Message):
    __slots__ = ("tensors", "dim")
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    tensors: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    dim: int
    def __init__(self, tensors: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., dim: _Optional[int] = ...) -> None: ...

class PadArgs(_message.Message):
    __slots__ = ("x", "pad", "value")
    X_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    x: _tensor_pb2.Tensor
    pad: _containers.RepeatedScalarFieldContainer[int]
    value: _tensor_pb2.Scalar
    def __init__(self, x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., pad: _Optional[_Iterable[int]] = ..., value: _Optional[_Union[_tensor_pb2.Scalar, _Mapping]] = ...) -> None: ...

class SliceArgs(_message.Message):
    __slots__ = ("x", "starts", "counts", "steps")
    X_FIELD_NUMBER: _ClassVar[int]
    STARTS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    x: _tensor_pb2.Tensor
    starts: _containers.RepeatedScalarFieldContainer[int]
    counts: _containers.RepeatedScalarFieldContainer[int]
    steps: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., starts: _Optional[_Iterable[int]] = ..., counts: _Optional[_Iterable[int]] = ..., steps: _Optional[_Iterable[int]] = ...) -> None: ...

class IndexArgs(_message.Message):
    __slots__ = ("x", "index", "dim")
    X_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    x: _tensor_pb2.Tensor
    index: _tensor_pb2.Tensor
    dim: int
    def __init__(self, x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., index: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[int] = ...) -> None: ...

class GeluArgs(_message.Message):
    __slots__ = ("x", "approximate")
    X_FIELD_NUMBER: _ClassVar[int]
    APPROXIMATE_FIELD_NUMBER: _ClassVar[int]
    x: _tensor_pb2.Tensor
    approximate: str
    def __init__(self, x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., approximate: _Optional[str] = ...) -> None: ...

class LeakyReluArgs(_message.Message):
    __slots__ = ("x", "negative_slope")
    X_FIELD_NUMBER: _ClassVar[int]
    NEGATIVE_SLOPE_FIELD_NUMBER: _ClassVar[int]
    x: _tensor_pb2.Tensor
    negative_slope: float
    def __init__(self, x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., negative_slope: _Optional[float] = ...) -> None: ...

class WhereArgs(_message.Message):
    __slots__ = ("condition", "x", "y")
    CONDITION_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    condition: _tensor_pb2.Tensor
    x: _tensor_pb2.Tensor
    y: _tensor_pb2.Tensor
    def __init__(self, condition: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., y: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class ToArgs(_message.Message):
    __slots__ = ("x", "dtype")
    X_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    x: _tensor_pb2.Tensor
    dtype: _tensor_pb2.DType
    def __init__(self, x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ...) -> None: ...

class CooPartsArgs(_message.Message):
    __slots__ = ("indices", "values", "shape")
    INDICES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    indices: _tensor_pb2.Tensor
    values: _tensor_pb2.Tensor
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., values: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...

class CsrPartsArgs(_message.Message):
    __slots__ = ("crow", "col", "values", "shape")
    CROW_FIELD_NUMBER: _ClassVar[int]
    COL_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    crow: _tensor_pb2.Tensor
    col: _tensor_pb2.Tensor
    values: _tensor_pb2.Tensor
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, crow: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., col: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., values: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...
