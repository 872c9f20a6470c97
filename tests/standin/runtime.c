// libcudart for one imaginary A100, whose memory is the host's and whose kernels do nothing.
// A function that is not here just succeeds.
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "standin.h"

#define DEVICE_BYTES (80LL << 30)
#define CUDA_VERSION 13000
// An allocation starts with its size, in a page of its own.
#define HEADER_BYTES 4096

static volatile int64_t *registers;
// A dry run moves no data, so that tensors of any size take no memory.
static int is_dry;
// Set while torch's host code runs on memory that no kernel has filled.
static __thread int is_rehearsing;
static __thread cudaError_t last_error;

// A forked process calls this again, once it has an environment of its own.
__attribute__((constructor)) void standin_attach(void) {
  int file = open(getenv("STANDIN_REGISTERS"), O_RDWR);
  registers = mmap(NULL, REGISTERS * sizeof(int64_t), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (registers == MAP_FAILED) abort();
  close(file);
  is_dry = getenv("STANDIN_DRY") != NULL;
}

void standin_count(enum standin_register counter) { __sync_fetch_and_add(&registers[counter], 1); }

void standin_rehearse(int is_on) { is_rehearsing = is_on; }

// The device

int standin_attribute(int attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return 8;
    case cudaDevAttrMultiProcessorCount: return 108;
    case cudaDevAttrWarpSize: return 32;
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY: return 1024;
    case cudaDevAttrMaxBlockDimZ: return 64;
    case cudaDevAttrMaxGridDimX: return INT32_MAX;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return UINT16_MAX;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return 2048;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return 32;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor: return 64 << 10;
    case cudaDevAttrMaxSharedMemoryPerBlock: return 48 << 10;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return 163 << 10;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return 164 << 10;
    case cudaDevAttrL2CacheSize: return 40 << 20;
    case cudaDevAttrUnifiedAddressing: return 1;
    default: return 0;
  }
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
  *value = standin_attribute(attribute);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
#define OF(name) standin_attribute(cudaDevAttr##name)
  *properties = (struct cudaDeviceProp){
      .name = "Stand-in A100",
      .totalGlobalMem = DEVICE_BYTES,
      .major = OF(ComputeCapabilityMajor),
      .multiProcessorCount = OF(MultiProcessorCount),
      .warpSize = OF(WarpSize),
      .maxThreadsPerBlock = OF(MaxThreadsPerBlock),
      .maxThreadsDim = {OF(MaxBlockDimX), OF(MaxBlockDimY), OF(MaxBlockDimZ)},
      .maxGridSize = {OF(MaxGridDimX), OF(MaxGridDimY), OF(MaxGridDimZ)},
      .maxThreadsPerMultiProcessor = OF(MaxThreadsPerMultiProcessor),
      .maxBlocksPerMultiProcessor = OF(MaxBlocksPerMultiprocessor),
      .regsPerBlock = OF(MaxRegistersPerBlock),
      .regsPerMultiprocessor = OF(MaxRegistersPerMultiprocessor),
      .sharedMemPerBlock = OF(MaxSharedMemoryPerBlock),
      .sharedMemPerBlockOptin = OF(MaxSharedMemoryPerBlockOptin),
      .sharedMemPerMultiprocessor = OF(MaxSharedMemoryPerMultiprocessor),
      .l2CacheSize = OF(L2CacheSize),
      .unifiedAddressing = OF(UnifiedAddressing),
  };
  return cudaSuccess;
}

#define GIVES(function, value) \
  cudaError_t function(int *answer) { return *answer = value, cudaSuccess; }
GIVES(cudaGetDeviceCount, 1)
GIVES(cudaGetDevice, 0)
GIVES(cudaDriverGetVersion, CUDA_VERSION)
GIVES(cudaRuntimeGetVersion, CUDA_VERSION)

static int succeed(void) { return 0; }

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags, enum cudaDriverEntryPointQueryResult *status) {
  void *found = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name);
  *function = found ? found : succeed;
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

// Errors

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

const char *cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorIllegalAddress: return "an illegal memory access was encountered";
    default: return "unknown error";
  }
}

const char *cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

// Kernels

int standin_launch(const unsigned *grid, const unsigned *block) {
  standin_count(LAUNCHES);
  int is_legal = block[0] * block[1] * block[2] <= standin_attribute(cudaDevAttrMaxThreadsPerBlock);
  for (int d = 0; d < 3; d++) {
    is_legal &= grid[d] && grid[d] <= standin_attribute(cudaDevAttrMaxGridDimX + d);
    is_legal &= block[d] && block[d] <= standin_attribute(cudaDevAttrMaxBlockDimX + d);
  }
  if (is_legal) return cudaSuccess;
  standin_count(ILLEGAL_LAUNCHES);
  return last_error = cudaErrorInvalidConfiguration;
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
                             cudaStream_t stream) {
  return standin_launch((unsigned[]){grid.x, grid.y, grid.z}, (unsigned[]){block.x, block.y, block.z});
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *launch, const void *kernel, void **arguments) {
  return cudaLaunchKernel(kernel, launch->gridDim, launch->blockDim, arguments, 0, NULL);
}

// nvcc turns `kernel<<<grid, block>>>` into calls of the next four.
static __thread cudaLaunchConfig_t pushed;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  pushed = (cudaLaunchConfig_t){.gridDim = grid, .blockDim = block, .dynamicSmemBytes = shared, .stream = stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream) {
  *grid = pushed.gridDim, *block = pushed.blockDim, *shared = pushed.dynamicSmemBytes, *stream = pushed.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void **kernel, const void *function) { return *kernel = function, cudaSuccess; }

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block) {
  return cudaLaunchKernel(kernel, grid, block, NULL, 0, NULL);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel) {
  *attributes =
      (struct cudaFuncAttributes){.ptxVersion = 80, .binaryVersion = 80, .maxThreadsPerBlock = 1024, .numRegs = 32};
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *kernel, int threads, size_t shared) {
  return *blocks = 2, cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *kernel, int threads,
                                                                   size_t shared, unsigned flags) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared);
}

// Memory

static pthread_mutex_t memory_lock = PTHREAD_MUTEX_INITIALIZER;

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  *total = DEVICE_BYTES;
  *free = DEVICE_BYTES - registers[HELD_BYTES] - registers[FOREIGN_BYTES];
  return cudaSuccess;
}

static int take_bytes(int64_t change) {
  pthread_mutex_lock(&memory_lock);
  int fits = change < 0 || registers[HELD_BYTES] + registers[FOREIGN_BYTES] + change <= DEVICE_BYTES;
  if (fits) registers[HELD_BYTES] += change;
  if (registers[HELD_BYTES] > registers[PEAK_BYTES]) registers[PEAK_BYTES] = registers[HELD_BYTES];
  pthread_mutex_unlock(&memory_lock);
  return fits;
}

cudaError_t cudaMalloc(void **pointer, size_t bytes) {
  if (bytes > DEVICE_BYTES || !take_bytes(bytes)) return last_error = cudaErrorMemoryAllocation;
  char *block =
      mmap(NULL, HEADER_BYTES + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (block == MAP_FAILED) abort();
  *(int64_t *)block = bytes;
  *pointer = block + HEADER_BYTES;
  return cudaSuccess;
}

cudaError_t cudaFree(void *pointer) {
  if (!pointer) return cudaSuccess;
  int64_t *block = (int64_t *)((char *)pointer - HEADER_BYTES);
  take_bytes(-*block);
  munmap(block, HEADER_BYTES + *block);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned flags) {
  return posix_memalign(pointer, 64, bytes) ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *pointer) {
  *attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered};
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream) {
  if (kind == cudaMemcpyHostToDevice) standin_count(UPLOADS);
  if (kind == cudaMemcpyDeviceToDevice) standin_count(LAUNCHES);
  if (!is_dry && !is_rehearsing) {
    memmove(to, from, bytes);
  } else if (kind == cudaMemcpyDeviceToHost) {
    memset(to, 0, bytes);
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
  cudaMemcpyAsync(to, from, bytes, kind, NULL);
  return cudaStreamSynchronize(NULL);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
  return standin_count(LAUNCHES), cudaSuccess;
}

// Streams

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  standin_count(WAITS);
  while (stream == NULL && registers[IS_STALLED]) usleep(1000);
  return registers[HAS_FAULTED] ? (last_error = cudaErrorIllegalAddress) : cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void) { return cudaStreamSynchronize(NULL); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return cudaStreamSynchronize(NULL); }

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  return *least = 0, *greatest = -5, cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
  return *stream = malloc(1), cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) { return *event = malloc(1), cudaSuccess; }

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
  return *status = cudaStreamCaptureStatusNone, cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **dependencies,
                                     const cudaGraphEdgeData **edges, size_t *count) {
  return cudaStreamIsCapturing(stream, status);
}
