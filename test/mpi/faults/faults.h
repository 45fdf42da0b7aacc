/* What the programs that test faults share, beyond the harness. */
#ifndef TEST_FAULTS_H
#define TEST_FAULTS_H

#include "../harness/message_routes.h"

/* ---- One collective, in any form (call.c) ---- */

typedef enum coll {
    ALLREDUCE,
    REDUCE,
    BCAST, /* of `recv` */
    ALLGATHER,
    ALLTOALLV
} coll;

typedef struct call {
    coll coll;
    call_form form;
    MPI_Comm comm;
    const void *send;
    void *recv;
    int count;
    MPI_Datatype type;
    MPI_Op op;
    int root;
    const int *send_counts, *recv_counts, *displs;
} call;

const char *form_name(call_form form);

/* False, with the case skipped, if the MPI library lacks it. */
bool have_form(call_form form);

/* MPI_Allreduce of all of `recv`, as int32_t. */
call sum_of(MPI_Comm comm, call_form form, const test_buffer *send, const test_buffer *recv);
void put_addends(const test_buffer *send, int32_t salt);
bool expect_sum(const test_buffer *recv, int32_t salt); /* over as many ranks as the world has */

/* Makes the call; a persistent request is left inactive. Each of these returns an MPI code. */
int call_make(const call *what, MPI_Request *request);

/* Makes it, starts it, waits for it and frees it, as its form needs. */
int call_run(const call *what);

/* Fills, runs and checks a sum. */
void run_sum(MPI_Comm comm, call_form form, const test_buffer *send, const test_buffer *recv,
             int32_t salt);

/* Blocks of int32_t within the first `ints`, so unevenly spread that a kernel needs a table. It
 * holds element i if scattered_holds(i). */
MPI_Datatype new_scattered_type(int ints);
bool scattered_holds(int index);

/* Broadcasts such a type over all of `buffer` from rank 0, and checks blocks and gaps. */
void put_scattered(const test_buffer *buffer, int32_t salt);
bool expect_scattered(const test_buffer *buffer, int32_t salt);
void run_scattered(MPI_Comm comm, MPI_Datatype type, const test_buffer *buffer, int32_t salt);

/* Collective, over an even number of ranks. An intercommunicator whose only remote rank is the
 * world's `test_rank ^ 1`. Messages on it are staged. */
MPI_Comm new_pair_intercomm(void);

/* ---- Errors and messages (errors.c) ---- */

/* A duplicate of the world, whose error handler only takes note. */
MPI_Comm new_noting_comm(void);
void note_errors_of(MPI_Win win); /* gives a window such a handler */

/* Checks that a call returned this class, and that the handler has had it once since the last
 * check; for MPI_SUCCESS, that the handler has not been called. */
bool expect_class(int code, int class);

/* Keeps what this rank writes on standard error. The text is valid until the next call. */
void log_begin(void);
const char *log_so_far(void);
const char *log_end(void);
bool expect_text(const char *text, const char *format, ...) PRINTF_LIKE(2);

/* ---- What a process holds (usage.c) ---- */

typedef struct usage {
    int64_t heap, resident; /* bytes; 0 under a sanitizer, which hoards freed memory. The heap is
                             * without the stand-in's records of handles and graphs. */
    int64_t gpu;            /* bytes in use on the whole GPU */
    int64_t files, threads;
    int64_t objects; /* the stand-in's allocations, registrations, streams and modules */
} usage;

/* Each rank loads what launching needs, which would otherwise look like growth when chance has it
 * launch for the first time. */
void let_all_launch(void);

usage usage_now(void);
int64_t gpu_bytes_used(void);

/* A count of test/emu/emu.h, such as "emu_live_mappings"; 0 on a real GPU. */
long stand_in_count(const char *name);

/* Its emu_fail_set. */
void stand_in_fail(const char *failure);
long stand_in_calls(const char *function); /* emu_calls */

/* The descriptor of gpmpi's shared memory, or -1. */
int arena_descriptor(void);

/* Neither calls MPI. */
double seconds_now(void);
void sleep_ms(double ms);

/* As cudaDeviceReset, and the call after it that starts the context again. */
void reset_gpu(void);

/* A barrier that gpmpi does not see. */
void meet(void);

/* ---- Jobs in which a rank dies (doomed.c) ---- */

/* Call it first in main, so that the launcher does not end the job when this rank is killed. */
void hide_from_launcher(void);

/* Under MPS it ends MPI, and exits with the status that skips the job. */
void skip_job_under_mps(void);

/* Ends a job that cannot finalise, once its output has had time to leave. */
int abort_job(void);

/* ---- Failures of gpmpi's calls to the C library (failing.c) ---- */

/* From now on, the `nth` of gpmpi's calls that take memory, a file or a thread fails; 0 stops
 * it. */
void fail_libc_call(long nth);

/* The function that last failed since then, or NULL. */
const char *failed_libc_call(void);

#endif
