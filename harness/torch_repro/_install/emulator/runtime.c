/* CUDA's runtime and driver, for one GPU: an A100, or a V100 for builds that are older than that. */
#define _GNU_SOURCE /* older versions of glibc declare RTLD_DEFAULT only then */
#include "emulator.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

bool has_skipped_kernel;
bool has_context;
__thread bool has_just_copied;
static void *captured_graph;

/* ---- Notes to the run's report. Each is written at once, since a crash may follow. ---- */

static void note(const char *ending, const char *name) {
    const char *path = getenv("TORCH_REPRO_EMULATOR_REPORT");
    int report = path ? open(path, O_WRONLY | O_APPEND | O_CREAT, 0644) : -1;
    if (report >= 0) {
        dprintf(report, "{\"ending\": \"%s\", \"name\": \"%s\"}\n", ending, name);
        close(report);
    }
}

void not_emulated(const char *what) {
    note("not_emulated", what);
    dprintf(STDERR_FILENO, "%s is not emulated\n", what);
    _exit(113);
}

void note_uncomputed_read(void) {
    static bool is_noted;
    if (!is_noted) note("uncomputed_read", "");
    is_noted = true;
}

void note_poll(void) {
    static bool is_noted;
    if (!is_noted) note("polled", "");
    is_noted = true;
}

void *new_handle(void) {
    static uintptr_t last = 1 << 20; /* the lowest numbers stand for the default streams */
    return (void *)__atomic_add_fetch(&last, 16, __ATOMIC_RELAXED);
}

/* ---- Errors ---- */

static __thread int last_error;

int fail(int error) { return last_error = error; }
int cudaPeekAtLastError(void) { return last_error; }

int cudaGetLastError(void) {
    int error = last_error;
    last_error = SUCCESS;
    return error;
}

const char *cudaGetErrorString(int error) {
    switch (error) {
    case SUCCESS: return "no error";
    case INVALID_VALUE: return "invalid argument";
    case INVALID_CONFIGURATION: return "invalid configuration argument";
    case NO_DEVICE: return "no CUDA-capable device is detected";
    case INVALID_DEVICE: return "invalid device ordinal";
    default: not_emulated("the text of an error");
    }
}

const char *cudaGetErrorName(int error) {
    switch (error) {
    case SUCCESS: return "cudaSuccess";
    case INVALID_VALUE: return "cudaErrorInvalidValue";
    case INVALID_CONFIGURATION: return "cudaErrorInvalidConfiguration";
    case NO_DEVICE: return "cudaErrorNoDevice";
    case INVALID_DEVICE: return "cudaErrorInvalidDevice";
    default: not_emulated("the name of an error");
    }
}

int cuGetErrorString(int error, const char **text) {
    *text = cudaGetErrorString(error);
    return SUCCESS;
}

/* ---- The GPU ---- */

/* cudaDeviceProp, as far as every version has it. The fields that stay 0 are only skipped. */
struct properties {
    char name[256];
    char uuid_and_luid[28];
    size_t totalGlobalMem, sharedMemPerBlock;
    int regsPerBlock, warpSize;
    size_t memPitch;
    int maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3];
#if CUDA < 13000
    int clockRate;
#endif
    size_t totalConstMem;
    int major, minor;
    size_t textureAlignment, texturePitchAlignment;
#if CUDA < 13000
    int deviceOverlap, multiProcessorCount, kernelExecTimeoutEnabled;
    int integrated, canMapHostMemory, computeMode;
    int texture_and_surface_limits[40];
#else
    int multiProcessorCount, integrated, canMapHostMemory;
    int texture_and_surface_limits[39];
#endif
    size_t surfaceAlignment;
    int concurrentKernels, ECCEnabled, pciBusID, pciDeviceID, pciDomainID, tccDriver;
    int asyncEngineCount, unifiedAddressing;
#if CUDA < 13000
    int memoryClockRate;
#endif
    int memoryBusWidth, l2CacheSize;
#if CUDA >= 11000
    int persistingL2CacheMaxSize;
#endif
    int maxThreadsPerMultiProcessor, streamPrioritiesSupported;
    int globalL1CacheSupported, localL1CacheSupported;
    size_t sharedMemPerMultiprocessor;
    int regsPerMultiprocessor;
    int features[CUDA < 13000 ? 11 : 9];
    size_t sharedMemPerBlockOptin;
    int pageableMemoryAccessUsesHostPageTables, directManagedMemAccessFromHost;
#if CUDA >= 11000
    int maxBlocksPerMultiProcessor, accessPolicyMaxWindowSize;
    size_t reservedSharedMemPerBlock;
#endif
};

static const struct properties GPU = {
#if CUDA < 11000
    .name = "Tesla V100 (emulated)",
    .major = 7,
    .multiProcessorCount = 80,
    .l2CacheSize = 6 << 20,
    .sharedMemPerMultiprocessor = 96 << 10,
    .sharedMemPerBlockOptin = 96 << 10,
#else
    .name = "NVIDIA A100 (emulated)",
    .major = 8,
    .multiProcessorCount = 108,
    .l2CacheSize = 40 << 20,
    .sharedMemPerMultiprocessor = 164 << 10,
    .sharedMemPerBlockOptin = 163 << 10,
    .reservedSharedMemPerBlock = 1 << 10,
    .maxBlocksPerMultiProcessor = 32,
#endif
    .totalGlobalMem = TOTAL_MEMORY,
    .totalConstMem = 64 << 10,
    .sharedMemPerBlock = 48 << 10,
    .regsPerBlock = 65536,
    .regsPerMultiprocessor = 65536,
    .warpSize = 32,
    .maxThreadsPerBlock = 1024,
    .maxThreadsPerMultiProcessor = 2048,
    .maxThreadsDim = {1024, 1024, 64},
    .maxGridSize = {INT32_MAX, 65535, 65535},
    .unifiedAddressing = 1,
};

static int answer(int *place, int value) {
    *place = value;
    return SUCCESS;
}

int cudaGetDeviceCount(int *count) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    *count = !visible || (visible[0] && visible[0] != '-');
    return *count ? SUCCESS : fail(NO_DEVICE);
}

int cudaGetDevice(int *device) { return answer(device, 0); }
int cudaSetDevice(int device) { return device ? fail(INVALID_DEVICE) : SUCCESS; }
int cudaDriverGetVersion(int *version) { return answer(version, CUDA); }
int cudaRuntimeGetVersion(int *version) { return answer(version, CUDA); }

int cudaGetDeviceProperties(struct properties *properties, int device) {
    *properties = GPU;
    return cudaSetDevice(device);
}

int cudaGetDeviceProperties_v2(struct properties *properties, int device) {
    return cudaGetDeviceProperties(properties, device);
}

/* The numbers are those of enum cudaDeviceAttr. */
int cudaDeviceGetAttribute(int *value, int attribute) {
    switch (attribute) {
    case 1: return answer(value, GPU.maxThreadsPerBlock);
    case 2 ... 4: return answer(value, GPU.maxThreadsDim[attribute - 2]);
    case 5 ... 7: return answer(value, GPU.maxGridSize[attribute - 5]);
    case 8: return answer(value, GPU.sharedMemPerBlock);
    case 10: return answer(value, GPU.warpSize);
    case 12: return answer(value, GPU.regsPerBlock);
    case 16: return answer(value, GPU.multiProcessorCount);
    case 38: return answer(value, GPU.l2CacheSize);
    case 39: return answer(value, GPU.maxThreadsPerMultiProcessor);
    case 41: return answer(value, GPU.unifiedAddressing);
    case 75: return answer(value, GPU.major);
    case 76: return answer(value, GPU.minor);
    case 81: return answer(value, GPU.sharedMemPerMultiprocessor);
    case 82: return answer(value, GPU.regsPerMultiprocessor);
    case 97: return answer(value, GPU.sharedMemPerBlockOptin);
    default: not_emulated("an attribute of the GPU");
    }
}

int cuDeviceGetAttribute(int *value, int attribute) {
    return cudaDeviceGetAttribute(value, attribute);
}

int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    if (least) *least = 0;
    if (greatest) *greatest = -5;
    return SUCCESS;
}

int cuDevicePrimaryCtxGetState(int device, int *flags, int *is_active) {
    *flags = 0;
    return answer(is_active, has_context);
}

int cuCtxGetCurrent(const void **context) {
    *context = &GPU;
    return SUCCESS;
}

/* A copy of NVIDIA's code that start.py has not redirected begins with one of these. While torch is
   being loaded, that is its profiler, which does without a GPU. Any other has work to do. */
bool is_loading_torch;

static int refuse_copy(void) {
    if (!is_loading_torch) not_emulated("a library that talks to the driver itself");
    return NO_DEVICE;
}

int cuInit(void) { return refuse_copy(); }
int cuDriverGetVersion(void) { return refuse_copy(); }
int cuGetExportTable(void) { return refuse_copy(); }
int cuGetProcAddress(void) { return refuse_copy(); }
int cuGetProcAddress_v2(void) { return refuse_copy(); }

static void unknown_driver_function(void) { not_emulated("a function of the driver"); }

int cudaGetDriverEntryPoint(const char *name, void **function, long flags, int *status) {
    *function = dlsym(RTLD_DEFAULT, name) ?: (void *)unknown_driver_function;
    return CUDA >= 12000 && status ? answer(status, SUCCESS) : SUCCESS;
}

int cudaGetDriverEntryPointByVersion(
    const char *name, void **function, int version, long flags, int *status) {
    return cudaGetDriverEntryPoint(name, function, flags, status);
}

int nvrtcVersion(int *major, int *minor) {
    *major = CUDA / 1000;
    return answer(minor, CUDA % 1000 / 10);
}

/* ---- Kernels do nothing, but a launch outside the GPU's limits is refused. ---- */

typedef struct { unsigned x, y, z; } dim3;
struct launch { dim3 grid, block; size_t shared_memory; void *stream; };
static __thread struct launch next_launch;

int skip_kernel(void) {
    has_skipped_kernel = true;
    has_just_copied = false;
    if (getenv("CUDA_LAUNCH_BLOCKING")) note_poll();
    return SUCCESS;
}

static bool fits(dim3 size, const int limit[3]) {
    bool is_empty = !size.x || !size.y || !size.z;
    return !is_empty && size.x <= (unsigned)limit[0] && size.y <= (unsigned)limit[1] &&
           size.z <= (unsigned)limit[2];
}

static bool can_launch(dim3 grid, dim3 block) {
    bool can = fits(grid, GPU.maxGridSize) && fits(block, GPU.maxThreadsDim) &&
               block.x * block.y * block.z <= (unsigned)GPU.maxThreadsPerBlock;
    if (!can) note("refused_launch", "");
    return can;
}

int cudaLaunchKernel(void *kernel, dim3 grid, dim3 block) {
    return can_launch(grid, block) ? skip_kernel() : fail(INVALID_CONFIGURATION);
}

int cudaLaunchKernelExC(struct launch *launch, void *kernel) {
    return cudaLaunchKernel(kernel, launch->grid, launch->block);
}

int cuLaunchKernel(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z) {
    dim3 grid = {grid_x, grid_y, grid_z}, block = {block_x, block_y, block_z};
    return can_launch(grid, block) ? skip_kernel() : INVALID_VALUE;
}

/* nvcc turns kernel<<<grid, block>>>() into these three calls. */
int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_memory, void *stream) {
    next_launch = (struct launch){grid, block, shared_memory, stream};
    return SUCCESS;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_memory, void **stream) {
    *grid = next_launch.grid;
    *block = next_launch.block;
    *shared_memory = next_launch.shared_memory;
    *stream = next_launch.stream;
    return SUCCESS;
}

int __cudaLaunchKernel(void *kernel, dim3 grid, dim3 block) {
    return cudaLaunchKernel(kernel, grid, block);
}

/* A library registers its kernels and textures as it is loaded. */
void *__cudaRegisterFatBinary(void) { return new_handle(); }

struct channels { int x, y, z, w, kind; };

struct channels cudaCreateChannelDesc(int x, int y, int z, int w, int kind) {
    return (struct channels){x, y, z, w, kind};
}

enum { REGISTERS_PER_THREAD = 32 };

/* cudaFuncAttributes, as far as every version has it. */
struct kernel_attributes {
    size_t sharedSizeBytes, constSizeBytes, localSizeBytes;
    int maxThreadsPerBlock, numRegs, ptxVersion, binaryVersion, cacheModeCA;
    int maxDynamicSharedSizeBytes, preferredShmemCarveout;
};

int cudaFuncGetAttributes(struct kernel_attributes *attributes) {
    *attributes = (struct kernel_attributes){
        .maxThreadsPerBlock = GPU.maxThreadsPerBlock,
        .numRegs = REGISTERS_PER_THREAD,
        .ptxVersion = 10 * GPU.major,
        .binaryVersion = 10 * GPU.major,
        .maxDynamicSharedSizeBytes = GPU.sharedMemPerBlock,
    };
    return SUCCESS;
}

/* The numbers are those of CUfunction_attribute. */
int cuFuncGetAttribute(int *value, int attribute) {
    switch (attribute) {
    case 0: return answer(value, GPU.maxThreadsPerBlock);
    case 1 ... 3: return answer(value, 0); /* its shared, constant and local memory */
    case 4: return answer(value, REGISTERS_PER_THREAD);
    case 5 ... 6: return answer(value, 10 * GPU.major); /* what it was compiled for */
    case 8: return answer(value, GPU.sharedMemPerBlock);
    default: not_emulated("an attribute of a kernel");
    }
}

/* ---- Waiting. A real GPU would take its time here, and report the errors of its kernels. ---- */

int cudaEventElapsedTime(float *milliseconds) {
    note_poll();
    *milliseconds = 1;
    return SUCCESS;
}

int cudaEventQuery(void) {
    if (has_skipped_kernel) note_poll();
    return SUCCESS;
}

int cudaDeviceSynchronize(void) {
    if (captured_graph) not_emulated("waiting while a graph is captured");
    return cudaEventQuery();
}

/* torch ends each blocking copy with this call, which is then no question of the script's. */
int cudaStreamSynchronize(void) {
    bool ends_copy = has_just_copied && !captured_graph;
    has_just_copied = false;
    return ends_copy ? SUCCESS : cudaDeviceSynchronize();
}

int cudaEventSynchronize(void) { return cudaDeviceSynchronize(); }
int cudaStreamQuery(void) { return cudaDeviceSynchronize(); }

/* ---- Graphs. While one is captured, every stream but the default one counts as part of it. ---- */

int cudaStreamBeginCapture(void) {
    captured_graph = new_handle();
    return SUCCESS;
}

int cudaStreamEndCapture(void *stream, void **graph) {
    *graph = captured_graph;
    captured_graph = NULL;
    return SUCCESS;
}

int cudaStreamIsCapturing(void *stream, int *status) {
    return answer(status, stream && captured_graph);
}

int cudaStreamGetCaptureInfo_v2(void *stream, int *status, void **id, void **graph, void *nodes) {
    if (nodes) not_emulated("a graph's list of nodes");
    if (id) *id = captured_graph;
    if (graph) *graph = captured_graph;
    return cudaStreamIsCapturing(stream, status);
}

int cudaStreamGetCaptureInfo(void *stream, int *status, void **id, void **graph, void *nodes) {
    if (CUDA < 13000) graph = nodes = NULL; /* it had three parameters */
    return cudaStreamGetCaptureInfo_v2(stream, status, id, graph, nodes);
}

int cudaGraphGetNodes(void *graph, void *nodes, size_t *count) {
    if (nodes) not_emulated("a graph's list of nodes");
    *count = 1;
    return SUCCESS;
}
