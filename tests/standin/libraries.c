// The functions of NVIDIA's driver and libraries whose answers torch and Triton read. Each library takes its part.
#include <stdlib.h>

#include "standin.h"

typedef void *Any;

// A function whose last parameter receives a value. Parameters that nothing reads are declared as `Any`.
#define GIVES(function, type, value, ...) \
  int function(__VA_OPT__(__VA_ARGS__, ) type *answer) { return *answer = value, 0; }
// The same, where the first parameter receives it.
#define GIVES_FIRST(function, type, value, ...) \
  int function(type *answer __VA_OPT__(, __VA_ARGS__)) { return *answer = value, 0; }

#ifdef LIBRARY_cuda
GIVES(cuDriverGetVersion, int, 13000)
GIVES(cuCtxGetCurrent, Any, (Any)1)
GIVES(cuCtxGetDevice, int, 0)
GIVES(cuDevicePrimaryCtxGetState, int, 1, Any device, Any flags)
GIVES(cuGetErrorString, const char *, "invalid argument", Any error)
GIVES_FIRST(cuDeviceGet, int, 0)
GIVES_FIRST(cuDeviceGetAttribute, int, standin_attribute(attribute), int attribute)
GIVES_FIRST(cuModuleLoadData, Any, malloc(1))
GIVES_FIRST(cuModuleGetFunction, Any, malloc(1))
// Attribute 0 is the most threads in a block.
GIVES_FIRST(cuFuncGetAttribute, int, attribute ? 0 : 1024, int attribute)
GIVES_FIRST(cuPointerGetAttribute, Any, pointer, int attribute, Any pointer)

int cuLaunchKernel(Any kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y, unsigned z) {
  return standin_launch((unsigned[]){grid_x, grid_y, grid_z}, (unsigned[]){x, y, z});
}

// A configuration starts with the grid and the block.
int cuLaunchKernelEx(const unsigned *configuration) { return standin_launch(configuration, configuration + 3); }
#endif

#ifdef LIBRARY_nvrtc
int nvrtcVersion(int *major, int *minor) { return *major = 13, *minor = 0, 0; }
GIVES(nvrtcGetCUBINSize, size_t, 8, Any program)
GIVES(nvrtcGetPTXSize, size_t, 8, Any program)
#endif

#ifdef LIBRARY_cublas
GIVES(cublasCreate_v2, Any, malloc(1))
#endif

#ifdef LIBRARY_cublasLt
GIVES(cublasLtCreate, Any, malloc(1))
// With no algorithm on offer, torch would add a bias in a launch of its own.
GIVES(cublasLtMatmulAlgoGetHeuristic, int, 1, Any handle, Any operation, Any a, Any b, Any c, Any d, Any preference,
      Any wanted, Any algorithms)
#endif

#ifdef LIBRARY_cudnn
// Newer than any that torch was built for.
size_t cudnnGetVersion(void) { return 99900; }
GIVES(cudnnGetProperty, int, is_below_major ? 99 : 9, int is_below_major)
#endif

#ifdef LIBRARY_cufft
GIVES(cufftCreate, int, 1)
GIVES(cufftXtMakePlanMany, size_t, 0, Any plan, Any rank, Any lengths, Any in_embedding, Any in_stride, Any in_distance,
      Any in_type, Any out_embedding, Any out_stride, Any out_distance, Any out_type, Any batch)
#endif

#ifdef LIBRARY_cusparse
#define PRODUCT Any handle, Any op_a, Any alpha, Any a, Any b, Any beta, Any c, Any type, Any algorithm
GIVES(cusparseCreate, Any, malloc(1))
GIVES(cusparseSpMV_bufferSize, size_t, 0, PRODUCT)
GIVES(cusparseSpMM_bufferSize, size_t, 0, Any op_b, PRODUCT)
#define SUBSTITUTION Any handle, Any op_a, Any alpha, Any a, Any b, Any x, Any type, Any algorithm, Any analysis
GIVES(cusparseSpSV_bufferSize, size_t, 0, SUBSTITUTION)
GIVES(cusparseSpSM_bufferSize, size_t, 0, Any op_b, SUBSTITUTION)
GIVES(cusparseSDDMM_bufferSize, size_t, 0, Any op_b, PRODUCT)
#endif
