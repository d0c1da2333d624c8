/* Device memory lies in the host's. As on a real GPU, the host crashes if it uses a device's
   address itself: the addresses that torch gets are closed, and the bytes lie behind them. */
#include "emulator.h"

#include <pthread.h>
#include <sys/mman.h>

enum kind { PINNED = 1, DEVICE = 2 }; /* as in cudaMemoryType */
enum { PAGE = 4096 };

struct block {
    enum kind kind;
    char *start;
    size_t size;
    struct block *next;
};

static struct block *blocks;
static size_t used_memory;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int add_block(enum kind kind, void *start, size_t size) {
    struct block *block = malloc(sizeof *block);
    pthread_mutex_lock(&lock);
    *block = (struct block){kind, start, size, blocks};
    blocks = block;
    used_memory += kind == DEVICE ? size : 0;
    pthread_mutex_unlock(&lock);
    has_context = true;
    return SUCCESS;
}

/* Returns its size, or 0 if no block starts there. */
static size_t remove_block(void *start) {
    pthread_mutex_lock(&lock);
    struct block **link = &blocks;
    while (*link && (*link)->start != start) link = &(*link)->next;
    struct block *block = *link;
    size_t size = block ? block->size : 0;
    if (block) {
        used_memory -= block->kind == DEVICE ? size : 0;
        *link = block->next;
    }
    pthread_mutex_unlock(&lock);
    free(block);
    return size;
}

/* For the host's ordinary memory, a block of no kind. */
static struct block block_at(const char *address) {
    struct block found = {0};
    pthread_mutex_lock(&lock);
    for (struct block *block = blocks; block && !found.kind; block = block->next)
        if (block->start <= address && address < block->start + block->size) found = *block;
    pthread_mutex_unlock(&lock);
    return found;
}

static char *bytes_at(char *address) {
    struct block block = block_at(address);
    return block.kind == DEVICE ? address + block.size : address;
}

static char *map(size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (start == MAP_FAILED) not_emulated("an allocation of that size");
    return start;
}

int cudaMalloc(char **address, size_t size) {
    if (size > TOTAL_MEMORY - used_memory) not_emulated("running out of the GPU's memory");
    size = (size / PAGE + 1) * PAGE;
    *address = map(2 * size);
    mprotect(*address, size, PROT_NONE);
    return add_block(DEVICE, *address, size);
}

int cudaFree(void *address) {
    has_context = true;
    if (address) munmap(address, 2 * remove_block(address));
    return SUCCESS;
}

int cudaHostAlloc(char **address, size_t size) {
    *address = map(size + 1);
    return add_block(PINNED, *address, size + 1);
}

int cudaFreeHost(void *address) {
    if (address) munmap(address, remove_block(address));
    return SUCCESS;
}

int cudaMallocHost(char **address, size_t size) { return cudaHostAlloc(address, size); }
int cudaHostRegister(void *address, size_t size) { return add_block(PINNED, address, size); }
int cudaHostUnregister(void *address) { return remove_block(address) ? SUCCESS : INVALID_VALUE; }

/* A real GPU also holds its context, its kernels, and what other programs left there. */
int cudaMemGetInfo(size_t *unused, size_t *total) {
    note_poll();
    *unused = TOTAL_MEMORY - used_memory;
    *total = TOTAL_MEMORY;
    return SUCCESS;
}

struct pointer_attributes {
#if CUDA < 11000
    enum kind memoryType;
#endif
    enum kind type;
    int device;
    void *devicePointer, *hostPointer;
};

int cudaPointerGetAttributes(struct pointer_attributes *attributes, void *address) {
    enum kind kind = block_at(address).kind;
    *attributes = (struct pointer_attributes){
        .type = kind,
        .devicePointer = kind ? address : NULL,
        .hostPointer = kind == DEVICE ? NULL : address,
    };
#if CUDA < 11000
    attributes->memoryType = kind;
    if (!kind) return fail(INVALID_VALUE);
#endif
    return SUCCESS;
}

/* Bytes of 0x4b make a large positive number of any type. */
static void replace_values(char *bytes, size_t size) {
    const char *wanted = getenv("TORCH_REPRO_VALUES");
    if (wanted) memset(bytes, strcmp(wanted, "zero") == 0 ? 0 : size == 1 ? true : 0x4b, size);
}

/* A kernel's arguments cannot be read without its source, so any one may have written anywhere. */
int cudaMemcpy(char *to, char *from, size_t size) {
    has_just_copied = true;
    if (!size) return SUCCESS;
    memmove(bytes_at(to), bytes_at(from), size);
    if (has_skipped_kernel && block_at(from).kind == DEVICE && block_at(to).kind != DEVICE) {
        note_uncomputed_read();
        replace_values(to, size);
    }
    return SUCCESS;
}

int cudaMemcpy2DAsync(
    char *to, size_t to_pitch, char *from, size_t from_pitch, size_t width, size_t height) {
    for (size_t row = 0; row < height; row++)
        cudaMemcpy(to + row * to_pitch, from + row * from_pitch, width);
    return SUCCESS;
}

/* Pages that are never written take no memory, which lets scripts with huge tensors run. */
int cudaMemset(char *address, int value, size_t size) {
    if (size > 1 << 26) return skip_kernel();
    memset(bytes_at(address), value, size);
    return SUCCESS;
}

int cudaMemcpyAsync(char *to, char *from, size_t size) { return cudaMemcpy(to, from, size); }
int cudaMemsetAsync(char *at, int value, size_t size) { return cudaMemset(at, value, size); }
