/* What the tests of device messages share. Each program takes --any-route, which checks everything
 * but routes and counts of calls. */
#ifndef TEST_MESSAGES_H
#define TEST_MESSAGES_H

#include "../faults/faults.h"
#include "../oracle/oracle.h"

#define WORLD MPI_COMM_WORLD
#define HAVE_ISENDRECV (MPI_VERSION >= 4)

enum {
    SMALL = 200,
    BUFFERED_LIMIT = 64 * 1024, /* about here, a standard send begins to wait for its receive */
    LARGE = 300000,             /* above that, and above the MPI libraries' eager limits */
    TRIES = 40,                 /* for a route that bad timing can prevent */
    SCRIBBLE = 0x77,            /* fills a send buffer once its send has completed */
    BLANK = 0xEE                /* fills a receive buffer before its message comes */
};

/* ---- Messages with known contents (exchange.c) ---- */

/* Starts MPI and CUDA, and switches every pair of ranks to direct messages. */
void messages_start(int argc, char **argv, unsigned flags);
int messages_run(const test_case *cases, size_t count);

/* Collective. Each rank sends a device message to each, itself included. */
void switch_all_pairs(void);

/* The neighbours in a ring of the ranks of MPI_COMM_WORLD. */
int next_rank(void);
int previous_rank(void);

/* The salt determines every byte. */
void put_message(const test_buffer *buffer, int salt);
bool expect_message(const test_buffer *buffer, int salt);
test_buffer new_message(mem_kind kind, size_t bytes, int salt);
test_buffer new_blank(mem_kind kind, size_t bytes);
bool expect_blank(const test_buffer *buffer);

void expect_status(const MPI_Status *status, int source, int tag, size_t bytes);

/* Each moves the whole buffer as MPI_BYTE, and returns the MPI code. */
int ssend_all(const test_buffer *buffer, int to, int tag, MPI_Comm comm);
int recv_all(const test_buffer *buffer, int from, int tag, MPI_Comm comm, MPI_Status *status);
MPI_Request isend_all(const test_buffer *buffer, int to, int tag, MPI_Comm comm);
MPI_Request issend_all(const test_buffer *buffer, int to, int tag, MPI_Comm comm);
MPI_Request irecv_all(const test_buffer *buffer, int from, int tag, MPI_Comm comm);
int wait_for_all(int count, MPI_Request *requests);

/* The facts of a message between buffers like this one, whose route may depend on timing. */
message_facts facts_of(int from, int to, const test_buffer *buffer);

/* Collective. Each rank sends `out` to the next rank of `comm` synchronously, and receives `in`. It
 * checks the bytes, the status and both routes. It returns false if a message was buffered, which
 * happens by chance when the scheduler keeps a receiver waiting. */
bool pass_once(MPI_Comm comm, const test_buffer *out, const test_buffer *in, certainty is_new);

/* Collective. Repeats pass_once until the allocations are known and no message is buffered. So it
 * fails unless the messages take the best route that their memory allows. */
void pass_around(MPI_Comm comm, const test_buffer *out, const test_buffer *in);

/* The same, on new buffers. */
void pass_new_around(MPI_Comm comm, mem_kind source, mem_kind target, size_t bytes);

/* Makes MPI calls that complete no request, for that long. */
void progress_for_ms(double ms);

/* ---- Waits that the test controls (hold.c) ---- */

/* Blocks a stream with a host function until release_stream. A process holds one at a time.
 * release_stream fails the case if the hold ended by itself, because a call waited for it. */
void hold_stream(CUstream stream);
void release_stream(void);

#endif
