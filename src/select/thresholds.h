/* Every size, time and count at which gpmpi changes a route or a strategy, with its reason.
 *
 * To add one that a backend reads, also give it a field in backend/thresholds.h and a line in
 * thresholds.c. */
#ifndef GPMPI_SELECT_THRESHOLDS_H
#define GPMPI_SELECT_THRESHOLDS_H

#include "backend/thresholds.h"
#include "util/arith.h"
#include "util/clock.h"

/* Which calls vote. */

/* From this size a blocking call always votes, and NCCL is the default between hosts. */
#define GPMPI_LARGE_BYTES (256 * GPMPI_KIB)

/* In a call that need not wait for all ranks, a rank with host buffers abstains up to this size. A
 * larger call votes, so that ranks with device buffers need no host copy of all their data. */
#define GPMPI_ABSTAIN_BYTES (8 * GPMPI_MIB)

/* A rank with host buffers declares up to this many calls cold at once. It then touches no shared
 * memory in those calls. */
#define GPMPI_COLD_CALLS 16

/* It declares this many instead, once it has made GPMPI_NO_CUDA_CALLS cold calls without starting
 * CUDA. */
#define GPMPI_COLD_CALLS_WITHOUT_CUDA 128
#define GPMPI_NO_CUDA_CALLS 1024

/* After this many votes in a row that were of no use, a communicator turns cold. */
#define GPMPI_USELESS_VOTES 16

/* On a cold communicator without a team, one in this many calls of unknown size votes anyway, to
 * find out whether large device buffers are in use. */
#define GPMPI_PROBE_PERIOD 256

/* Managed memory. */

/* Up to this size, managed memory that is on the CPU counts as host memory. Moving a page to the
 * GPU and back takes hundreds of microseconds. */
#define GPMPI_MANAGED_ON_CPU_BYTES (64 * GPMPI_KIB)

/* The same between hosts. A library may register a larger buffer with the network adapter, and that
 * registration would not follow a page that moves later. */
#define GPMPI_MANAGED_ON_CPU_NETWORK_BYTES 256

/* `direct`. */

/* Below this size, memory that cannot be mapped is staged. Either route copies it to the host and
 * back, and `direct` would only add a kernel launch. */
#define GPMPI_BOUNCE_FROM_BYTES (32 * GPMPI_KIB)

/* From this size, bounce buffers are in device memory. A copy within the GPU costs its rank a
 * context switch, and a copy to or from the host does not. But from this size the host link costs
 * more than the switch. */
#define GPMPI_DEVICE_BOUNCE_BYTES (4 * GPMPI_MIB)

/* From this size, an allocation is mapped the first time that it is used. Mapping and unmapping it
 * can take a millisecond or two, for one rank after another. At this size that pays even if the
 * allocation is never used again. */
#define GPMPI_MAP_AT_ONCE_BYTES (32 * GPMPI_MIB)

/* A rank is "late" if it arrives this long after the rank that launched the last kernel. It has
 * then probably been computing, so the GPU has its context loaded. Switching the GPU from one
 * process to another takes twice this time. */
#define GPMPI_LATE_NS (70 * GPMPI_US)

/* After this many calls in a row with no rank late, a single late rank does not change the
 * launcher. That rank has more probably just been descheduled. */
#define GPMPI_STEADY_CALLS 32

/* How long a rank that does not expect to launch waits before it polls the other ranks' votes. See
 * gpmpi_team_delay_polling. */
#define GPMPI_POLL_DELAY_NS (2 * GPMPI_US)

/* The launcher of a nonblocking call leaves its wait for the default stream to the GPU only if the
 * ranks can receive at most this many blocks in all. More could take so many launches that they
 * fill the driver's queue, and the call would then block. */
#define GPMPI_DEFERRED_REQUEST_BLOCKS 256

/* Between GPUs, one rank launches for all if the call's size times its ranks is at most this. Any
 * link carries that much in a few microseconds, which is less than further launchers would add. */
#define GPMPI_ONE_LAUNCHER_BYTES (256 * GPMPI_KIB)

/* `direct`, for messages. */

/* A standard send of up to this size completes even if no receive is posted. No common MPI library
 * sends larger messages eagerly by default, so a program that works on one does not rely on more.
 */
#define GPMPI_EAGER_BYTES (64 * GPMPI_KIB)

/* Such a send waits this long for its receive before it copies its data to host memory. That is
 * about what the two extra copies cost. */
#define GPMPI_EAGER_PATIENCE_NS (20 * GPMPI_US)

/* Any other send whose receive has been matched, but has not taken the data, tells the receiver's
 * progress thread after GPMPI_ANNOUNCE_NS. If that thread cannot tell which receive it is, the
 * sender copies its data to host memory after GPMPI_MATCHED_PATIENCE_NS, plus the time that this
 * copy will take. */
#define GPMPI_ANNOUNCE_NS (10 * GPMPI_US)
#define GPMPI_MATCHED_PATIENCE_NS GPMPI_MS
#define GPMPI_BUFFERED_BYTES_PER_NS 4

/* A receiver that knows its message takes it once its earlier GPU work has ended. That work may in
 * turn wait for the send to complete. So the sender copies its data in the end, but so late that
 * this adds little to a kernel that is merely long. */
#define GPMPI_BOUND_PATIENCE_NS (100 * GPMPI_MS)
#define GPMPI_BOUND_PATIENCE_COPIES 16

/* The speed of a staged message. A very large blocking send to a rank that has not started CUDA
 * waits for it to do so for as long as staging would take. */
#define GPMPI_STAGED_BYTES_PER_NS 2

/* The progress thread looks after a posted receive into host memory only from this size. A smaller
 * message can wait in its sender's host memory. */
#define GPMPI_WATCHED_HOST_BYTES (32 * GPMPI_MIB)

/* The fast path for MPI_Irecv (p2p/host_receives.h) waits for one receive at a time, which may keep
 * the sender of a later placeholder waiting. So after a receive on that path has had an empty
 * message, this many go the general way. */
#define GPMPI_RECEIVES_AFTER_EMPTY 16

/* Where no context switch is at stake, a bounce buffer below this size is in host memory, because
 * the send is then complete after one copy. */
#define GPMPI_HOST_BOUNCE_BYTES (4 * GPMPI_KIB)

/* The same for a rank's only send. Two copies by the driver take less time than two kernels, unless
 * other messages share those kernels. */
#define GPMPI_LONE_HOST_BOUNCE_BYTES (128 * GPMPI_KIB)

/* From this size, a rank's only send passes through host memory in pieces, so that the copies to
 * and from the host overlap. Several sends overlap each other. */
#define GPMPI_LONE_RING_BYTES GPMPI_MIB

/* From this size, a copy to or from host memory is launched by itself. Its receiver can then begin
 * while the sender's later copies run, and the host's link works in both directions. */
#define GPMPI_LONE_COPY_BYTES (512 * GPMPI_KIB)

/* From this size, a copy engine moves a contiguous message to or from host memory. That is about as
 * fast as a kernel, and costs no context switch. */
#define GPMPI_COPY_ENGINE_BYTES (32 * GPMPI_KIB)

/* A rank that still expects other messages holds its own copies back this long, so that one launch
 * can take them all. */
#define GPMPI_GATHER_NS (10 * GPMPI_US)

/* On a time-sliced GPU it holds them back this long, since each launch may cost a context switch.
 */
#define GPMPI_JOB_PATIENCE_NS GPMPI_MS

/* A rank that has asked the launcher for a launch waits this long before it takes over. */
#define GPMPI_TAKEOVER_NS (50 * GPMPI_US)

/* A launcher whose own messages are complete stays in the call for up to this long, until the other
 * ranks' copies have finished too. */
#define GPMPI_STAY_NS (50 * GPMPI_US)

/* `nccl`. */

/* Between the GPUs of a host, NCCL is the default from this size for the collectives that it runs
 * as rings or trees. Below it a call's time is mostly latency, and `direct` needs one launch. */
#define GPMPI_NCCL_ON_HOST_BYTES (8 * GPMPI_MIB)

/* With less scratch memory than this, a call would take so many rounds that staging is faster. */
#define GPMPI_NCCL_LEAST_SCRATCH_BYTES GPMPI_MIB

/* `native`. */

/* From this size, a message that the library must not get in place reaches it through a copy on the
 * GPU. A smaller one passes through host memory inside the library too. */
#define GPMPI_GPU_COPY_BYTES (64 * GPMPI_KIB)

/* Two calls of MPI_Isend or MPI_Irecv belong to one series (see p2p/deferred.h) if the second
 * begins within this time of the first one's return. The first is then "followed". */
#define GPMPI_FOLLOWED_NS (2 * GPMPI_US)

/* A post is deferred once it has been followed this many times in a row. */
#define GPMPI_FOLLOWED_POSTS 4

/* That number doubles each time that a deferred post is not followed after all, up to this. It
 * is set back once the post has been followed more than this many times in a row. */
#define GPMPI_FOLLOWED_POSTS_MOST 1024

/* It does not double if the next post still comes within this time. The message has then lost
 * little, and the cause may only have been an interrupt. So the post is also still deferred, unless
 * that happens twice in a row. */
#define GPMPI_INTERRUPT_NS (20 * GPMPI_US)

/* The longest that a deferred post normally takes. */
#define GPMPI_DEFERRED_POST_NS (2 * GPMPI_US)

/* The most posts that are deferred at once. By then the query costs each of them little. */
#define GPMPI_DEFERRED_POSTS 31

/* gpmpi warns of a send that has been deferred for this long. */
#define GPMPI_DEFERRED_WARNING_NS (5 * GPMPI_SECOND)

/* Trials of the routes between GPUs. */

/* The sizes at which a route is tried, for calls below and from GPMPI_LARGE_BYTES. */
#define GPMPI_TRIAL_SMALL_BYTES (4 * GPMPI_KIB)
#define GPMPI_TRIAL_LARGE_BYTES GPMPI_MIB

/* A route is dropped if its best time is over this many times another's, plus the slack. Smaller
 * differences are left to the fixed defaults, so that noise does not change the order of a float
 * sum from one run to the next. */
#define GPMPI_TRIAL_FACTOR 2
#define GPMPI_TRIAL_SLACK_NS (20 * GPMPI_US)

/* A route that seems too slow is timed again, up to this many times, until the trial has taken this
 * long. */
#define GPMPI_TRIAL_REPEATS 8
#define GPMPI_TRIAL_NS (5 * GPMPI_MS)

/* `staged`. */

/* A chunk holds about this many bytes of the send buffer, and as many of the receive buffer. A call
 * of over twice this size goes in chunks. */
#define GPMPI_CHUNK_SIDE_BYTES (4 * GPMPI_MIB)

/* MPICH over UCX sends a message of up to this size in one fragment. */
#define GPMPI_ONE_FRAGMENT_BYTES 8000

/* A chunk has at least this much of each block, since smaller messages waste the network. */
#define GPMPI_CHUNK_BLOCK_BYTES (48 * GPMPI_KIB)

/* Chunks of a neighbourhood collective are sized for this many neighbours. All ranks must use the
 * same size, and none knows how many neighbours the others have. */
#define GPMPI_CHUNK_NEIGHBORS 6

/* The values that backends read. */
extern const gpmpi_thresholds gpmpi_select_thresholds;

#endif
