/* What the parts of the emulator share. build.py defines CUDA as NVIDIA does: 12040 for 12.4.
   Names, numbers and layouts are those of NVIDIA's headers. A function may leave out its last
   parameters, which the calling convention of x86-64 allows. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    INVALID_CONFIGURATION = 9,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
};

#define TOTAL_MEMORY ((size_t)(CUDA < 11000 ? 32 : 80) << 30)

extern bool has_skipped_kernel;
extern bool has_context;
extern __thread bool has_just_copied;

/* Ends the run. An answer that was made up could pass for a bug in torch. */
_Noreturn void not_emulated(const char *what);
void note_uncomputed_read(void);
/* The run has asked about the GPU's progress or its memory, which are not a real one's. */
void note_poll(void);
int skip_kernel(void);
/* Returns the error, and keeps it for cudaGetLastError. */
int fail(int error);
/* Stands for a stream, an event or any other object that is only ever handed back. */
void *new_handle(void);
