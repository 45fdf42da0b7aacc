#include "shm/arena.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "cuda/driver.h"
#include "cuda/pin.h"
#include "request/progress.h"
#include "runtime/real.h"
#include "runtime/runtime.h"
#include "runtime/wait.h"
#include "shm/backing.h"
#include "shm/ipc.h"
#include "util/clock.h"
#include "util/hash.h"
#include "util/log.h"
#include "util/ulimit.h"

/* Each rank's part of the arena holds, in order: a header page, its export table, its mailbox, its
 * completion flags, its bounce buffer, and the "shares" that gpmpi_arena_share allocates. Rank 0's
 * header page holds the arena's id, which rank 0 writes before the others attach, and a
 * gpu_line for each GPU. */
#define PAGE (64 * GPMPI_KIB)
#define BOUNCE_OFFSET (8 * GPMPI_MIB)
#define FLAG_OFFSET (BOUNCE_OFFSET - PAGE)
#define MAIL_OFFSET (FLAG_OFFSET - GPMPI_MAIL_BYTES)
#define SHARES_OFFSET (BOUNCE_OFFSET + GPMPI_BOUNCE_BYTES)
/* If two GPUs hash to one gpu_line, that costs only speed. */
#define GPU_LINES 251
/* A share begins with its count of users. Each user decrements it, with release order, as it
 * leaves. The rank that allocated the share loads it with acquire order before reusing the
 * memory. */
#define SHARE_HEADER 128
/* Enough shares for a few dozen teams and the small heap of messages. */
#define LEAST_SHARES_BYTES (8 * GPMPI_MIB)
/* Under `ulimit -v`, the arena takes at most this fraction of the address space that is left. */
#define ADDRESS_SPACE_DIVISOR 16
/* Shares that one allocation checks for reuse, unless it finds no room. */
#define RECLAIM_STEP 16

_Static_assert(PAGE + sizeof(gpmpi_export_table) <= MAIL_OFFSET, "the export table must fit");

#define SEVERAL_USERS UINT32_MAX

/* Hints about one GPU. Any rank writes them, and all accesses are relaxed. */
typedef struct gpu_line {
    _Alignas(128) _Atomic uint32_t last_launcher;
    _Alignas(64) _Atomic uint32_t user; /* 0, one more than its only rank, or SEVERAL_USERS */
} gpu_line;

typedef struct bounce {
    gpmpi_pin pin;
    uint32_t holds; /* calls of this rank whose kernels may be using it */
} bounce;

/* What rank 0 of a host broadcasts, so that the other ranks can join its arena. */
typedef struct invitation {
    uint64_t id; /* 0 if it has no arena */
    gpmpi_backing_address backing;
} invitation;

gpmpi_arena gpmpi_host;

static gpmpi_backing backing = {.fd = -1};
static uint64_t part_bytes;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the next five */
static gpmpi_extents shares, own_bounce;
static gpmpi_extent *next_to_check; /* a share, or NULL for the first */
static bounce *bounces;
static gpmpi_pin flag_pin;
/* A copy of flag_pin.owner that can be read without the lock. */
static struct gpmpi_gpu *_Atomic flag_owner;

static void unmap(void)
{
    gpmpi_backing_close(&backing);
    gpmpi_host.base = NULL;
}

static uint64_t draw_id(void)
{
    uint64_t id = 0;
    if (getrandom(&id, sizeof id, GRND_NONBLOCK) != (ssize_t)sizeof id)
        id = gpmpi_hash(gpmpi_now_ns(), (uint64_t)getpid());
    return (id & ~UINT64_C(2)) | 1; /* every GPU's key has bit 1 set, so id ^ key is above 1 */
}

/* Returns the size of each rank's part that `ulimit -v` allows here. A host with more ranks gets
 * more room for shares, because its teams are larger. */
static uint64_t affordable_part(uint32_t ranks)
{
    const uint64_t wanted = SHARES_OFFSET + 256 * GPMPI_MIB + 8 * GPMPI_MIB * gpmpi_min(ranks, 128);
    return gpmpi_min(wanted,
                     gpmpi_ulimit_address_space() / ADDRESS_SPACE_DIVISOR / ranks / PAGE * PAGE);
}

/* A process with no CUDA driver loses nothing without shared memory. */
static void explain_no_sharing(const char *cause, const char *cure)
{
    GPMPI_LOG(
        gpmpi_driver_load() ? GPMPI_LOG_WARN : GPMPI_LOG_INFO,
        "cannot share memory with this host's ranks (%s), so they count as separate hosts; %s",
        cause, cure);
}

/* Collective. Returns the same answer on all ranks. */
static bool attach(MPI_Comm host)
{
    int rank = 0, size = 0;
    invitation sent = {0};
    PMPI_Comm_rank(host, &rank);
    PMPI_Comm_size(host, &size);
    int64_t part = (int64_t)affordable_part((uint32_t)size);
    GPMPI_REAL(Allreduce)(MPI_IN_PLACE, &part, 1, MPI_INT64_T, MPI_MIN, host);
    part_bytes = (uint64_t)part;
    if (part_bytes < SHARES_OFFSET + LEAST_SHARES_BYTES) {
        if (rank == 0 && size > 1)
            explain_no_sharing("too little address space is left", "raise `ulimit -v`");
        return false;
    }
    int attached =
        rank == 0 && gpmpi_backing_create(&backing, part_bytes * (uint64_t)size, &sent.backing);
    if (attached) {
        sent.id = draw_id();
        memcpy(backing.base, &sent.id, sizeof sent.id);
    }
    int error = errno;
    GPMPI_REAL(Bcast)(&sent, (int)sizeof sent, MPI_BYTE, 0, host);
    if (rank != 0 && sent.id != 0) {
        attached = gpmpi_backing_join(&backing, &sent.backing, (uint32_t)rank) &&
                   memcmp(backing.base, &sent.id, sizeof sent.id) == 0;
        error = errno;
    }
    if (!attached && (rank == 0 || sent.id != 0))
        explain_no_sharing(strerror(error), "run them as one user, in one PID namespace");
    GPMPI_REAL(Allreduce)(MPI_IN_PLACE, &attached, 1, MPI_INT, MPI_MIN, host);
    if (!attached) {
        unmap();
        return false;
    }
    gpmpi_host = (gpmpi_arena){backing.base, sent.id, (uint32_t)rank, (uint32_t)size, false};
    PMPI_Comm_group(host, &gpmpi_process.host_group);
    return true;
}

/* Makes an arena for this rank alone. Without a CUDA driver it needs no bounce buffer and no
 * shares. With one, it takes less than usual if it must, as after mlockall under `ulimit -l`. */
static bool attach_alone(void)
{
    const bool has_driver = gpmpi_driver_load();
    const uint64_t least = has_driver ? SHARES_OFFSET : BOUNCE_OFFSET;
    part_bytes = has_driver ? gpmpi_max(affordable_part(1), least) : least;
    if (!gpmpi_backing_create_private(&backing, part_bytes) &&
        !gpmpi_backing_create_private(&backing, part_bytes = least))
        return false;
    gpmpi_host = (gpmpi_arena){backing.base, draw_id(), 0, 1, true};
    PMPI_Comm_group(MPI_COMM_SELF, &gpmpi_process.host_group);
    return true;
}

/* Finds out whether the host has more ranks than cores. A rank that is bound to cores sees only its
 * own, so the affinity masks of all ranks are merged. */
static void count_cores(MPI_Comm node)
{
    cpu_set_t cores;
    int ranks = 0;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        memset(&cores, 0xff, sizeof cores);
    GPMPI_REAL(Allreduce)(MPI_IN_PLACE, &cores, (int)sizeof cores, MPI_BYTE, MPI_BOR, node);
    PMPI_Comm_size(node, &ranks);
    gpmpi_wait_oversubscribed = ranks > CPU_COUNT(&cores);
}

static gpu_line *line_of(const gpmpi_gpu *gpu)
{
    return (gpu_line *)gpmpi_host.base + 1 + gpu->key % GPU_LINES;
}

static bool gpu_is_shared(const gpmpi_gpu *gpu)
{
    _Atomic uint32_t *user = &line_of(gpu)->user;
    const uint32_t own = gpmpi_host.rank + 1;
    uint32_t seen = atomic_load_explicit(user, memory_order_relaxed);
    if ((seen == 0 && atomic_compare_exchange_strong(user, &seen, own)) || seen == own)
        return false;
    if (seen != SEVERAL_USERS)
        atomic_store_explicit(user, SEVERAL_USERS, memory_order_relaxed);
    return true;
}

gpmpi_status gpmpi_arena_start(MPI_Comm world)
{
    MPI_Comm node = MPI_COMM_NULL, host = MPI_COMM_NULL;
    const char *name = getenv("NCCL_HOSTID");
    const int color = name ? (int)(gpmpi_hash_bytes(0, name, strlen(name)) >> 33) : 0;
    if (GPMPI_REAL(Comm_split_type)(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node) !=
            MPI_SUCCESS ||
        GPMPI_REAL(Comm_split)(node, color, 0, &host) != MPI_SUCCESS)
        return GPMPI_ERR_MPI;
    count_cores(node);
    const bool shared = attach(host);
    PMPI_Comm_free(&host);
    PMPI_Comm_free(&node);
    if ((!shared && !attach_alone()) || !(bounces = calloc(gpmpi_host.size, sizeof *bounces)))
        return GPMPI_ERR_MEMORY;
    gpmpi_process.host_size = gpmpi_host.size;
    for (uint32_t rank = 0; rank < gpmpi_host.size; rank++)
        bounces[rank].pin = (gpmpi_pin){gpmpi_host.base + rank * part_bytes + BOUNCE_OFFSET,
                                        GPMPI_BOUNCE_BYTES, NULL};
    shares = (gpmpi_extents){.bytes = part_bytes - gpmpi_min(part_bytes, SHARES_OFFSET)};
    own_bounce = (gpmpi_extents){.bytes = GPMPI_BOUNCE_BYTES};
    gpmpi_gpu_set_sharing(gpu_is_shared);
    gpmpi_export_start(
        (gpmpi_export_table *)(gpmpi_host.base + gpmpi_host.rank * part_bytes + PAGE));
    return gpmpi_import_start((gpmpi_export_table *)(gpmpi_host.base + PAGE), part_bytes,
                              gpmpi_host.size);
}

void gpmpi_arena_finish(bool stays_mapped)
{
    if (!gpmpi_host.base)
        return;
    gpmpi_gpu_set_sharing(NULL);
    gpmpi_export_trim();
    gpmpi_export_finish();
    gpmpi_import_finish();
    gpmpi_arena_trim();
    pthread_mutex_lock(&lock);
    (void)gpmpi_pin_drop(&flag_pin);
    atomic_store(&flag_owner, NULL);
    while (shares.taken) {
        gpmpi_extent *share = shares.taken;
        gpmpi_extents_give(&shares, share);
        free(share);
    }
    if (stays_mapped)
        backing.base = NULL;
    next_to_check = NULL;
    free(bounces);
    bounces = NULL;
    unmap();
    pthread_mutex_unlock(&lock);
    PMPI_Group_free(&gpmpi_process.host_group);
}

bool gpmpi_arena_alive(uint32_t rank)
{
    return rank == gpmpi_host.rank || gpmpi_backing_is_open(&backing, rank);
}

static _Atomic uint32_t *users_of(uint64_t offset)
{
    return (_Atomic uint32_t *)(gpmpi_host.base + offset);
}

/* Frees the shares that all their users have left. It checks up to `most`, and stops after the
 * last. */
static void reclaim(uint64_t first, uint64_t most)
{
    next_to_check = next_to_check ? next_to_check : shares.taken;
    for (gpmpi_extent *share; most > 0 && (share = next_to_check); most--) {
        next_to_check = share->next;
        if (atomic_load_explicit(users_of(first + share->offset), memory_order_acquire) != 0)
            continue;
        if (madvise(gpmpi_host.base + first + share->offset, share->bytes, MADV_REMOVE) != 0)
            memset(gpmpi_host.base + first + share->offset, 0, share->bytes);
        gpmpi_extents_give(&shares, share);
        free(share);
    }
}

uint64_t gpmpi_arena_share(uint64_t bytes, uint32_t users)
{
    const uint64_t first = gpmpi_host.rank * part_bytes + SHARES_OFFSET;
    gpmpi_extent *share = malloc(sizeof *share);
    uint64_t offset = 0;
    bytes = gpmpi_round_up(SHARE_HEADER + bytes, PAGE);
    pthread_mutex_lock(&lock);
    reclaim(first, RECLAIM_STEP);
    bool taken = share && gpmpi_extents_take(&shares, bytes, bytes, share);
    if (share && !taken) {
        next_to_check = NULL;
        reclaim(first, UINT64_MAX);
        taken = gpmpi_extents_take(&shares, bytes, bytes, share);
    }
    if (taken) {
        atomic_store(users_of(first + share->offset), users);
        offset = first + share->offset + SHARE_HEADER;
    } else {
        free(share);
    }
    pthread_mutex_unlock(&lock);
    return offset;
}

void gpmpi_arena_leave(uint64_t offset, uint32_t users)
{
    if (gpmpi_host.base) /* a communicator may outlive MPI_Finalize's first steps */
        atomic_fetch_sub_explicit(users_of(offset - SHARE_HEADER), users, memory_order_release);
}

uint64_t gpmpi_arena_take_bounce(gpmpi_extent *extent, uint64_t least, uint64_t most)
{
    pthread_mutex_lock(&lock);
    const bool taken = gpmpi_extents_take(&own_bounce, least, gpmpi_round_up(most, 256), extent);
    pthread_mutex_unlock(&lock);
    return taken ? gpmpi_host.rank * part_bytes + BOUNCE_OFFSET + extent->offset : 0;
}

void gpmpi_arena_give_bounce(const gpmpi_extent *extent)
{
    pthread_mutex_lock(&lock);
    gpmpi_extents_give(&own_bounce, extent);
    pthread_mutex_unlock(&lock);
}

bool gpmpi_arena_pin_bounce(uint32_t rank, struct gpmpi_gpu *gpu)
{
    pthread_mutex_lock(&lock);
    const bool pinned = gpmpi_pin_ensure(&bounces[rank].pin, gpu);
    bounces[rank].holds += pinned;
    pthread_mutex_unlock(&lock);
    return pinned;
}

void gpmpi_arena_release_bounce(uint32_t rank)
{
    pthread_mutex_lock(&lock);
    bounces[rank].holds--;
    pthread_mutex_unlock(&lock);
}

char *gpmpi_arena_mail(uint32_t rank)
{
    return gpmpi_host.base + rank * part_bytes + MAIL_OFFSET;
}

_Atomic uint64_t *gpmpi_arena_completion_flag(uint32_t rank)
{
    return (_Atomic uint64_t *)(gpmpi_host.base + rank * part_bytes + FLAG_OFFSET);
}

_Atomic uint32_t *gpmpi_arena_last_launcher(const struct gpmpi_gpu *gpu)
{
    return &line_of(gpu)->last_launcher;
}

bool gpmpi_arena_claim_completion_flag(struct gpmpi_gpu *gpu)
{
    if (atomic_load_explicit(&flag_owner, memory_order_acquire) == gpu)
        return true;
    pthread_mutex_lock(&lock);
    flag_pin.pages = (void *)gpmpi_arena_completion_flag(gpmpi_host.rank);
    flag_pin.bytes = PAGE;
    (void)gpmpi_pin_ensure(&flag_pin, gpu);
    atomic_store_explicit(&flag_owner, flag_pin.owner, memory_order_release);
    const bool claimed = flag_pin.owner == gpu;
    pthread_mutex_unlock(&lock);
    return claimed;
}

static bool sweep_mappings(void)
{
    const bool exports = gpmpi_export_sweep(), imports = gpmpi_import_sweep();
    return exports || imports;
}

void gpmpi_arena_watch_mappings(void)
{
    gpmpi_progress_sweep(sweep_mappings);
}

void gpmpi_arena_trim(void)
{
    pthread_mutex_lock(&lock);
    for (uint32_t rank = 0; bounces && rank < gpmpi_host.size; rank++)
        if (bounces[rank].holds == 0)
            (void)gpmpi_pin_drop(&bounces[rank].pin);
    pthread_mutex_unlock(&lock);
}
