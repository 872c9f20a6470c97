from tests.support.servers import DEVICE

CUDA_SIDE = {"GRADWIRE_SERVER_KERNELS": "cuda", "TRITON_INTERPRET": "1" if DEVICE == "cpu" else "0"}
SHORT, LONG = "nanmedian of short slices", "nanmedian of long slices"
MULTIPLY, SUMS = "sparse times dense", "sums by index"
ALL_IN_USE = {"side": "cuda", SHORT: "triton", LONG: "triton", MULTIPLY: "triton", SUMS: "triton"}
if DEVICE != "cpu":
    ALL_IN_USE["attention"] = "fused"
