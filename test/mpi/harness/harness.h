/* What whole-program tests share. It uses only the CUDA driver API, so one binary runs on the
 * stand-in and on a real GPU, and it talks point-to-point on host memory, so it adds no call to
 * gpmpi's counts. */
#ifndef TEST_HARNESS_H
#define TEST_HARNESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cuda.h>
#include <mpi.h>

#include "gpmpi.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define PRINTF_LIKE(n) __attribute__((format(printf, n, (n) + 1)))

/* ---- Cases (cases.c) ---- */

typedef struct test_case {
    const char *name;
    void (*run)(void);
} test_case;

enum {
    TEST_LATE_GPU = 1 << 0, /* leave CUDA alone until the program calls test_start_gpu */
    TEST_THREADS = 1 << 1   /* ask for MPI_THREAD_MULTIPLE */
};

extern int test_rank, test_size; /* in MPI_COMM_WORLD */

/* --plain: no gpmpi, no CUDA; every buffer is host memory, and any route passes. --plain=gpu keeps
 * CUDA and its memory, for a CUDA-aware MPI library. */
extern bool test_plain;

/* All of main: test_start, test_run for each case, test_finish. */
int test_main(int argc, char **argv, const test_case *cases, size_t count, unsigned flags);

/* Starts MPI, then CUDA. Arguments are --OPTION[=VALUE] or globs that select cases. */
void test_start(int argc, char **argv, unsigned flags);

/* Collective. Runs the case if it is selected; it fails or is skipped if any rank says so. */
void test_run(const char *name, void (*run)(void));

/* Ends MPI, prints the summary and returns the exit status. */
int test_finish(void);

/* The value of --NAME=VALUE ("" for a bare --NAME), or the fallback. */
const char *test_option(const char *name, const char *fallback);
uint64_t test_number(const char *name, uint64_t fallback);

/* Whether --NAME=A,B,... has this word, or is absent. */
bool test_lists(const char *name, const char *word);

/* A failure is printed and the case carries on, so that no peer is left waiting. Any thread may
 * call these. CHECK gives its condition back. */
void test_fail(const char *format, ...) PRINTF_LIKE(1);
void test_skip(const char *reason);
bool test_failed(void); /* on this rank, in this case */
bool test_check(bool ok, const char *file, int line, const char *format, ...) PRINTF_LIKE(4);
#define CHECK(condition, ...) test_check((condition), __FILE__, __LINE__, __VA_ARGS__)

/* Says what the case is doing now; this thread's failures and crashes print it. */
void test_context(const char *format, ...) PRINTF_LIKE(1);
void test_print_context(void);

/* For faults that no test can carry on from: ends the whole job. */
_Noreturn void test_abort(const char *format, ...) PRINTF_LIKE(1);

/* Zeroed host memory; never NULL. */
void *test_alloc(size_t bytes);

/* Collective over an intracommunicator. */
void test_allgather(MPI_Comm comm, const void *mine, void *all, size_t bytes);

/* Collective over MPI_COMM_WORLD: whether it holds on every rank. */
bool test_all(bool mine);

/* ---- The GPU (gpu.c) ---- */

/* Makes current, on this thread, the primary context of device $TEST_DEVICE (default 0). With
 * TEST_DEVICE=none it does nothing, and this rank's buffers are all host memory. */
void test_start_gpu(void);
bool test_has_gpu(void);
bool test_on_stand_in(void);
bool test_under_mps(void); /* what the driver says of the GPU that test_start_gpu chose */

/* One of the emu_nccl_ counts of test/emu/emu.h. */
long test_nccl_count(const char *name);

/* emu_aware_mpi_calls of test/emu/emu.h, in a job with the field `mpi`. */
long test_aware_calls(const char *function);

void test_cuda(CUresult result, const char *call, const char *file, int line);
#define CU(call) test_cuda((call), #call, __FILE__, __LINE__)

/* Queues a kernel that waits `ns` nanoseconds and then sets `count` words to `value`. */
void test_slow_fill(CUstream stream, void *words, uint64_t count, uint32_t value, uint64_t ns);

/* Collective. The first allocates all the memory that the GPU has left, and the second frees it. */
void fill_gpu(void);
void empty_gpu(void);

/* ---- Buffers (buffer.c) ---- */

typedef enum mem_kind {
    MEM_DEVICE,         /* cudaMalloc */
    MEM_POOL,           /* cudaMallocAsync */
    MEM_VMM,            /* cuMemCreate chunks; the data straddles a boundary between two */
    MEM_SHAREABLE_POOL, /* these two are the same, made with a file descriptor type */
    MEM_SHAREABLE_VMM,
    MEM_MANAGED, /* advised to stay on the GPU, but used straight from the host; keep it small */
    MEM_PINNED,
    MEM_HOST,
    MEM_KINDS
} mem_kind;

/* `size` bytes at `data`, between two guard zones. */
typedef struct test_buffer {
    void *data;
    size_t size;
    mem_kind kind;
    bool known; /* gpmpi has registered the allocation; expect_routed keeps this */
    char *base; /* the allocation */
    size_t capacity;
    size_t chunk;      /* of the kinds that have chunks */
    CUmemoryPool pool; /* MEM_SHAREABLE_POOL only */
} test_buffer;

const char *mem_name(mem_kind kind);
mem_kind mem_named(const char *name);
bool mem_is_device(mem_kind kind);   /* whether gpmpi counts it as device memory */
bool mem_is_mappable(mem_kind kind); /* whether another rank can use it in place */
bool mem_has_chunks(mem_kind kind);

/* Fills a reserved range with new chunks of a kind that has them. */
void test_map_chunks(CUdeviceptr range, size_t bytes, size_t chunk, mem_kind kind);
CUmemoryPool test_shareable_pool(void);

/* The data starts `offset` bytes past a 256-byte boundary, and is undefined. */
test_buffer buffer_new(mem_kind kind, size_t size, size_t offset);
void buffer_free(test_buffer *buffer);

/* Moves the data and guards within the allocation. False, with no change, if they do not fit. */
bool buffer_reshape(test_buffer *buffer, size_t size, size_t offset);

/* Complete on return. Reads use a non-blocking stream, so they wait for nothing still queued. */
void buffer_put(const test_buffer *buffer, const void *from);
void buffer_get(const test_buffer *buffer, void *to);
void buffer_write(const test_buffer *buffer, size_t at, const void *from, size_t bytes);
void buffer_read(const test_buffer *buffer, size_t at, void *to, size_t bytes);
void buffer_fill(const test_buffer *buffer, uint8_t byte);

/* Fails the case, and returns false, unless every byte is as expected and the guards are whole. */
bool buffer_expect(const test_buffer *buffer, const void *expected, const char *what);
bool buffer_expect_guards(const test_buffer *buffer, const char *what);

/* ---- The MPI library, the GPUs and their links (machine.c) ---- */

bool test_is_set_to(const char *variable, const char *value);

/* What gpmpi must take the MPI library for, under this job's GPMPI_MPI_CUDA_AWARE. */
typedef enum library_kind {
    LIBRARY_HOST_ONLY,
    LIBRARY_LIES, /* it says that it is CUDA-aware, and is not */
    LIBRARY_AWARE,
    LIBRARY_UCC
} library_kind;

void test_learn_library(void); /* for test_start */
library_kind test_library(void);
void test_run_if_aware(const test_case *cases, size_t count); /* else each is skipped */
int test_error_class(int code);
bool test_on_open_mpi(void);
bool test_uses_ucc(void); /* whether or not the library is CUDA-aware */

/* Whether gpmpi may pass such memory to a CUDA-aware library. */
bool test_library_may_get(mem_kind kind);

bool test_nccl_uses_tcp(void); /* between ranks that pose as hosts */
bool test_poses_gpu(void);     /* GPMPI_POSE_GPU; a job sets it on all ranks or on none */

/* All zero for a rank that has no GPU. */
typedef struct test_gpu {
    CUuuid uuid;
    int pose;         /* one more than GPMPI_POSE_GPU, or 0 */
    int number;       /* among the stand-in's GPUs, whatever CUDA_VISIBLE_DEVICES says */
    uint32_t visible; /* a bit for each such number that the rank can see */
} test_gpu;

test_gpu test_own_gpu(void);
bool test_same_gpu(const test_gpu *a, const test_gpu *b);

/* The reason for which `direct` must not reach from one GPU of a host to another, or NULL. */
const char *test_link_fault(const test_gpu *a, const test_gpu *b);

/* ---- Signals outside MPI (flag.c) ---- */

enum {
    PATIENCE_SECONDS = 20 /* a wait that takes longer has hung */
};

/* Raised and awaited through a file in the job's folder. Each raise serves one wait. A wait in vain
 * fails the case. */
void raise_flag(const char *name);
void await_flag(const char *name);

/* Makes the stream await the flag. `name` must last until it has. */
void hold_stream_until_flag(CUstream stream, const char *name);

/* ---- A sum with a known answer (sum.c) ---- */

/* A prime, so that data moved by a whole bounce buffer or chunk does not look right. */
#define INT_PERIOD 65521

/* Element i of these int32_t is first + step * (i % INT_PERIOD). */
void buffer_put_ints(const test_buffer *buffer, int32_t first, int32_t step);
bool buffer_expect_ints(const test_buffer *buffer, int32_t first, int32_t step, const char *what);

/* Fills `send` by rank and `salt`, sums it into `recv` by MPI_Allreduce, and checks the result. A
 * NULL `send` means in place. The second also calls expect_routed. */
bool test_sum(MPI_Comm comm, test_buffer *send, test_buffer *recv, int32_t salt);
void test_routed_sum(MPI_Comm comm, test_buffer *send, test_buffer *recv, int32_t salt);

/* MPI_SUM of int32_t, as a user op: it is always staged. */
MPI_Op new_user_sum(void);

/* ---- Routes (route.c) ---- */

/* gpmpi.h's functions, found at run time. */
uint64_t test_call_count(gpmpi_backend backend);
void test_release_caches(void);

/* This thread's last route, such as "direct/shared-gpu", or "none". Valid until the next call. */
const char *test_route(void);

/* Whether a route is among `allowed`: "BACKEND" or "BACKEND/REASON", several split by '|'. */
bool route_is(const char *route, const char *allowed);

/* Fails the case, and returns false, unless this thread's last route is exactly `route`: one
 * backend and one reason, as in "direct/shared-gpu". */
bool expect_route(const char *route);

/* The same where a race that the test cannot order chooses between two routes. A program fails if
 * too many of its routes are of this kind; see test/README.md. */
bool expect_racing_route(const char *one, const char *other);

/* The route, under this job's GPMPI_BACKEND, of a call that all ranks agree on: */
const char *
test_one_gpu_route(void); /* with buffers that gpmpi can map, on one GPU, posed or not */
const char *test_one_rank_route(void);  /* the same, on a communicator of one rank */
const char *test_many_gpus_route(void); /* large, across hosts, unless `direct` is forced */
const char *test_host_op_route(void);   /* with a user op */

/* For the harness: counts a checked route, and at the end prints and bounds the racing ones. */
void test_count_route(bool racing);
void test_check_racing_share(void);

/* Whether GPMPI_BACKEND is this: "auto", "direct", "nccl", "native" or "staged". */
bool test_backend_is(const char *name);

/* ---- The route that a collective must take (routing.c) ---- */

typedef enum call_form {
    FORM_BLOCKING,
    FORM_NONBLOCKING,
    FORM_PERSISTENT,
    FORMS
} call_form;

/* The reductions come first. */
typedef enum call_pattern {
    PATTERN_REDUCE, /* MPI_Allreduce too */
    PATTERN_REDUCE_SCATTER,
    PATTERN_SCAN,
    PATTERN_BROADCAST, /* MPI_Allgather too */
    PATTERN_ALL_TO_ALL,
    PATTERN_OTHER /* gathers, scatters and neighbourhood collectives */
} call_pattern;

/* One rank's part in a finished collective. Leave out a buffer that is not significant. */
typedef struct test_call {
    MPI_Comm comm; /* an intracommunicator; MPI_COMM_NULL for MPI_Reduce_local */
    call_form form;
    call_pattern pattern;
    test_buffer *send, *recv;
    size_t send_bytes, recv_bytes; /* packed */
    bool local_sizes;              /* no rank knows every rank's size, as in MPI_Gatherv */
    bool in_place;                 /* only an all-to-all needs to say so */
    bool gaps;                     /* this rank has bytes of a datatype that is not contiguous */
    bool displaced; /* its device data does not begin at the buffer argument, as from MPI_BOTTOM */
    size_t element; /* the size of the type that is reduced, or 0 */
    bool has_empty_buffer; /* a significant one, where ranks have counts of their own */
    bool host_op;          /* a user op, or long double */
    bool leaves_early;     /* a rank need not wait for all others, as in MPI_Bcast */
    bool gpu_op;      /* one that MPI libraries get wrong, and gpmpi keeps from them at any size */
    bool half_floats; /* a reduction of 16-bit floats */
    bool only_own_block; /* in place, and this rank has no bytes for or from another */
    bool first;          /* this rank started the nonblocking call before any other rank did */
} test_call;

/* Collective over call->comm. Checks each rank's last route against what the settings, the machine,
 * the buffers and the earlier calls determine. It must be told of every collective on that
 * communicator and those buffers, except of device calls that change neither: those on a warm
 * communicator, with known buffers. */
bool expect_routed(const test_call *call);

/* Where the ranks of a communicator are. */
typedef struct test_placement {
    int hosts, gpus;
    bool rank_without_gpu;
    const char *link_fault; /* test_link_fault, of some two GPUs of a host */
} test_placement;

test_placement test_placement_of(MPI_Comm comm);

/* Whether GPMPI_BACKEND=direct is set, and can serve there. */
bool test_direct_is_forced(test_placement where);

/* For test_start: learns every rank's host and GPU. */
void test_learn_placement(void);

#endif
