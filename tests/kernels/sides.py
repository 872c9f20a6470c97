from tests.support.servers import DEVICE

CUDA_SIDE = {"GRADWIRE_SERVER_KERNELS": "cuda", "TRITON_INTERPRET": "1" if DEVICE == "cpu" else "0"}
SHORT, LONG, MULTIPLY = "nanmedian of short slices", "nanmedian of long slices", "sparse times dense"
ALL_IN_USE = {"side": "cuda", SHORT: "triton", LONG: "triton", MULTIPLY: "triton"}
