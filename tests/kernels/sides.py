from tests.support.servers import DEVICE

CUDA_SIDE = {"GRADWIRE_SERVER_KERNELS": "cuda", "TRITON_INTERPRET": "1" if DEVICE == "cpu" else "0"}
SHORT, LONG = "nanmedian of short slices", "nanmedian of long slices"
SMALL, MULTIPLY, SUMS = "nanmedian of small windows", "sparse times dense", "sums by index"
ALL_IN_USE = {"side": "cuda", **dict.fromkeys((SHORT, LONG, SMALL, MULTIPLY, SUMS), "triton")}
if DEVICE != "cpu":
    ALL_IN_USE["attention"] = "fused"
