/* The inside of the NCCL stand-in. The ranks of a communicator share one unnamed, sparse file: a
 * control block at its start, and beyond it an outbox for each rank and each pair of ranks. */
#ifndef EMU_NCCL_COMM_H
#define EMU_NCCL_COMM_H

#include <pthread.h>
#include <stdatomic.h>

#include "../bridge.h"
#include "../emu.h"
#include "../env.h"

#pragma GCC visibility push(default)
#include <nccl.h>
/* nccl.h declares these without prototypes. */
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
#if NCCL_VERSION_CODE < 22800
ncclResult_t ncclAlltoAll(const void *, void *, size_t, ncclDataType_t, ncclComm_t, cudaStream_t);
ncclResult_t ncclGather(const void *, void *, size_t, ncclDataType_t, int, ncclComm_t,
                        cudaStream_t);
ncclResult_t ncclScatter(const void *, void *, size_t, ncclDataType_t, int, ncclComm_t,
                         cudaStream_t);
#endif
#pragma GCC visibility pop

#pragma GCC visibility push(hidden)

#define EMU_MAX_RANKS 128

typedef enum emu_function {
    EMU_SEND,
    EMU_RECV,
    EMU_ALLREDUCE,
    EMU_REDUCE,
    EMU_BROADCAST,
    EMU_ALLGATHER,
    EMU_REDUCE_SCATTER,
    EMU_ALLTOALL,
    EMU_GATHER,
    EMU_SCATTER,
} emu_function;

/* What all ranks of a collective must agree on. */
typedef struct emu_arguments {
    emu_function function;
    ncclDataType_t type;
    ncclRedOp_t op;
    int root; /* the peer of a send or receive */
    uint64_t count;
} emu_arguments;

typedef struct emu_call {
    emu_arguments arguments;
    const void *send;
    void *receive;
    ncclComm_t comm;
    CUstream stream;
    enum {
        EMU_WAITING,
        EMU_POSTED,
        EMU_DONE
    } progress;
} emu_call;

/* Only its rank writes a slot: plain fields first, then the atomic that announces them. */
typedef struct emu_slot {
    char host[64];
    int gpu, ranks;
    atomic_bool joined;
    atomic_bool connected[2]; /* for small collectives, and for large ones */
    atomic_bool gone;
    emu_arguments arguments;
    _Atomic uint64_t stage; /* odd while a collective's input is in the rank's outbox */
} emu_slot;

/* One message at a time, from one rank to another. The receiver writes `taken` and `receives`. */
typedef struct emu_channel {
    uint64_t bytes;
    _Atomic uint64_t posted, taken;
    atomic_bool sends, receives;
} emu_channel;

typedef struct emu_control {
    _Atomic uint32_t changes; /* a futex; any rank increments it after every change */
    atomic_bool misused;
    emu_slot slot[EMU_MAX_RANKS];
    emu_channel channel[EMU_MAX_RANKS][EMU_MAX_RANKS]; /* by sender, then receiver */
} emu_control;

/* Never freed, so that a dead handle is always recognised. */
struct ncclComm {
    struct ncclComm *next;
    int rank, ranks, gpu;
    CUcontext context;
    ncclUniqueId id;
    int file;
    int sockets[2];   /* the ends of its TCP connection, or -1 */
    uint64_t carried; /* the bytes that have passed through that */
    emu_control *control;
    bool blocking, finalized, dead;
    _Atomic ncclResult_t state; /* of the last host call: may be ncclInProgress */
    _Atomic ncclResult_t fault; /* of the work on streams */
    atomic_bool aborted;
    atomic_int waiters; /* threads in a blocking call that waits for its peers */
    emu_mark last;
};

/* errors.c */

/* Prints the message, keeps it for ncclGetLastError, and returns `error`. */
ncclResult_t emu_nccl_error(ncclResult_t error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
int emu_nccl_version(void);

#define EMU_NCCL_FAILS(in_any) emu_fail_now(__func__, in_any, __builtin_return_address(0))

/* control.c */

ncclResult_t emu_control_open(ncclComm_t comm);
void emu_control_close(ncclComm_t comm);

/* Closes the descriptor behind an id that this process made, once no rank needs it. */
void emu_control_retire_id(const ncclUniqueId *id);

void emu_control_wake(ncclComm_t comm);

/* Sleeps until `changes` differs from `seen`, or for at most `nanoseconds`. */
void emu_control_sleep(ncclComm_t comm, uint32_t seen, long nanoseconds);

/* Whether waiting is over for good: the communicator was aborted here, or misused anywhere. */
bool emu_control_stopped(ncclComm_t comm);

/* Records that a peer has left without doing what this rank waits for. */
void emu_control_note_gone(ncclComm_t comm, int peer);

/* Waits until `ready` holds for `peer`. False if it stopped first. */
bool emu_control_await(ncclComm_t comm, int peer, bool (*ready)(ncclComm_t comm, int peer));

/* The outbox of `from` for `to`, or for collectives if `to` is EMU_EVERYONE. */
#define EMU_EVERYONE EMU_MAX_RANKS
void emu_outbox_write(ncclComm_t comm, int to, const void *data, uint64_t bytes);
void emu_outbox_read(ncclComm_t comm, int from, int to, uint64_t offset, void *data,
                     uint64_t bytes);
void emu_outbox_clear(ncclComm_t comm, int to, uint64_t bytes);

/* comm.c */

/* ncclSuccess if `comm` can take a call. Ends the process if it is dead. */
ncclResult_t emu_comm_check(ncclComm_t comm, const char *function);

/* Brackets a call that waits for peers on the caller's thread. */
void emu_comm_begin_wait(ncclComm_t comm);
void emu_comm_end_wait(ncclComm_t comm);

/* The halves of a start and of an abort that a group puts off to its end. */
ncclResult_t emu_comm_join(ncclComm_t comm);
ncclResult_t emu_comm_reclaim(ncclComm_t comm);

/* Runs `work` on a thread of its own. */
void emu_detach(void *(*work)(void *), void *argument);

/* calls.c */

typedef struct emu_pattern {
    const char *name;
    bool from_root, to_root;      /* only the root sends; only the root receives */
    bool send_wide, receive_wide; /* the buffer has a block for each rank */
    bool reduces;
} emu_pattern;

const emu_pattern *emu_call_pattern(const emu_call *call);
uint64_t emu_call_block(const emu_call *call);

/* The sizes of this rank's buffers; 0 for one that it does not use. */
uint64_t emu_call_send_bytes(const emu_call *call);
uint64_t emu_call_receive_bytes(const emu_call *call);

static inline bool emu_call_is_p2p(const emu_call *call)
{
    return call->arguments.function == EMU_SEND || call->arguments.function == EMU_RECV;
}

/* group.c */

/* Takes a call, or the error that checking it gave. Outside a group, launches at once. */
ncclResult_t emu_group_add(const emu_call *call, ncclResult_t checked);

/* Leaves `rest` to the end of the thread's group. False if none is open. */
bool emu_group_defer(ncclResult_t (*rest)(ncclComm_t comm), ncclComm_t comm);

/* transfer.c */

typedef struct emu_batch {
    size_t count;
    bool stalls; /* injected */
    emu_call call[];
} emu_batch;

/* Whether the batch needs a connection that this rank has not made. */
bool emu_transfer_is_new(const emu_batch *batch);

/* Whether EMU_NCCL_CONNECT_ERROR makes one of the batch's new connections fail. The peers then
 * still get theirs, and launch. */
bool emu_transfer_fails_to_connect(const emu_batch *batch);

/* Waits for the peers that the batch is the first to use. False if it stopped first. */
bool emu_transfer_connect(const emu_batch *batch);

/* The task that stands for NCCL's kernel. Its argument is a batch. */
CUresult emu_transfer_run(void *argument, CUcontext context);

/* network.c */

/* With EMU_NCCL_TCP, these open and close a TCP connection of this process to itself, and pass as
 * many bytes through it as a call has received. */
void emu_network_open(ncclComm_t comm);
void emu_network_close(ncclComm_t comm);
void emu_network_carry(ncclComm_t comm, uint64_t bytes);

/* reduce.c */

uint64_t emu_type_size(ncclDataType_t type); /* 0 if there is no such type */
void emu_reduce(ncclDataType_t type, ncclRedOp_t op, void *into, const void *from, uint64_t count);

#pragma GCC visibility pop

#endif
