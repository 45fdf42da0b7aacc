#include "shm/arena.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cuda/pin.h"
#include "request/progress.h"
#include "runtime/real.h"
#include "runtime/runtime.h"
#include "runtime/wait.h"
#include "shm/ipc.h"
#include "util/clock.h"
#include "util/hash.h"
#include "util/log.h"

/* Each rank's part of the arena holds, in order: a header page, its export table, its mailbox, its
 * completion flags, its bounce buffer, and the "shares" that gpmpi_arena_share allocates. Rank 0's
 * header page holds the arena's id, which rank 0 writes before the others attach, and the last
 * launcher of each GPU. */
#define PAGE (64 * GPMPI_KIB)
#define BOUNCE_OFFSET (2 * GPMPI_MIB)
#define MAIL_OFFSET (512 * GPMPI_KIB)
#define FLAG_OFFSET (BOUNCE_OFFSET - PAGE)
#define SHARES_OFFSET (BOUNCE_OFFSET + GPMPI_BOUNCE_BYTES)
/* Cache lines for last launchers. If two GPUs hash to one, the choice of launcher is only
 * poorer. */
#define GPU_LINES 251
/* A share begins with its count of users. Each user decrements it, with release order, as it
 * leaves. The rank that allocated the share loads it with acquire order before reusing the
 * memory. */
#define SHARE_HEADER 128

_Static_assert(PAGE + sizeof(gpmpi_export_table) <= MAIL_OFFSET, "the export table must fit");
_Static_assert(MAIL_OFFSET + GPMPI_MAIL_BYTES <= FLAG_OFFSET, "the mailbox must fit");

typedef struct bounce {
    gpmpi_pin pin;
    uint32_t holds; /* calls of this rank whose kernels may be using it */
} bounce;

/* What rank 0 of a host broadcasts, so that the other ranks can open its memfd. */
typedef struct memfd_address {
    uint64_t id, inode;
    int64_t pid, fd;
} memfd_address;

gpmpi_arena gpmpi_host;

static int fd = -1;
static uint64_t part_bytes;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the next four */
static gpmpi_extents shares, own_bounce;
static bounce *bounces;
static gpmpi_pin flag_pin;
/* A copy of flag_pin.owner that can be read without the lock. */
static struct gpmpi_gpu *_Atomic flag_owner;

static void unmap(void)
{
    if (gpmpi_host.base)
        munmap(gpmpi_host.base, part_bytes * gpmpi_host.size);
    if (fd >= 0)
        close(fd);
    free(bounces);
    gpmpi_host.base = NULL;
    bounces = NULL;
    fd = -1;
}

static struct flock byte_lock(uint32_t rank)
{
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1};
}

/* Maps the arena. Each rank also locks one byte of the file. Linux drops that lock when the process
 * dies, which is how gpmpi_arena_alive can tell. */
static bool map(void)
{
    const uint64_t bytes = part_bytes * gpmpi_host.size;
    struct flock mine = byte_lock(gpmpi_host.rank);
    void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);
    if (base == MAP_FAILED)
        return false;
    (void)madvise(base, bytes, MADV_DONTFORK);
    (void)madvise(base, bytes, MADV_DONTDUMP);
    gpmpi_host.base = base;
    bounces = calloc(gpmpi_host.size, sizeof *bounces);
    return bounces && fcntl(fd, F_SETLK, &mine) == 0;
}

static bool create(memfd_address *address)
{
    struct stat file;
    uint64_t id = 0;
    if (getrandom(&id, sizeof id, GRND_NONBLOCK) != (ssize_t)sizeof id)
        id = gpmpi_hash(gpmpi_now_ns(), (uint64_t)getpid());
    id &= ~UINT64_C(2); /* every GPU's key has this bit set, so id ^ key is above 1 */
    gpmpi_host.id = id;
    fd = memfd_create("gpmpi", MFD_CLOEXEC);
    if (fd < 0 || fchmod(fd, S_IRUSR | S_IWUSR) != 0 || fstat(fd, &file) != 0 ||
        ftruncate(fd, (off_t)(part_bytes * gpmpi_host.size)) != 0 || !map())
        return false;
    memcpy(gpmpi_host.base, &id, sizeof id);
    *address = (memfd_address){id, file.st_ino, getpid(), fd};
    return true;
}

/* In another PID namespace the path may lead to some other file, which must not even be opened. */
static bool join(const memfd_address *address)
{
    char path[64];
    struct stat file;
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)address->pid, (int)address->fd);
    if (address->pid == 0 || stat(path, &file) != 0 || file.st_ino != address->inode ||
        (uint64_t)file.st_size != part_bytes * gpmpi_host.size)
        return false;
    fd = open(path, O_RDWR | O_CLOEXEC);
    gpmpi_host.id = address->id;
    return fd >= 0 && map() && memcmp(gpmpi_host.base, &address->id, sizeof address->id) == 0;
}

/* Collective. Returns the same answer on all ranks. A host with more ranks gets more room for
 * shares, because its teams are larger. */
static bool attach(MPI_Comm host)
{
    int rank = 0, size = 0;
    memfd_address address = {0};
    PMPI_Comm_rank(host, &rank);
    PMPI_Comm_size(host, &size);
    gpmpi_host.rank = (uint32_t)rank;
    gpmpi_host.size = gpmpi_process.host_size = (uint32_t)size;
    part_bytes = SHARES_OFFSET + 256 * GPMPI_MIB + 8 * GPMPI_MIB * gpmpi_min(gpmpi_host.size, 128);
    int attached = rank == 0 && create(&address);
    GPMPI_REAL(Bcast)(&address, (int)sizeof address, MPI_BYTE, 0, host);
    if (rank != 0)
        attached = join(&address);
    if (!attached && (rank == 0 || address.pid != 0))
        GPMPI_WARN(
            "cannot share memory with this host's ranks (%s), so they count as separate hosts; "
            "run them as one user, in one PID namespace",
            strerror(errno));
    GPMPI_REAL(Allreduce)(MPI_IN_PLACE, &attached, 1, MPI_INT, MPI_MIN, host);
    if (!attached)
        unmap();
    else
        PMPI_Comm_group(host, &gpmpi_process.host_group);
    return attached;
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
    gpmpi_host.failed = !attach(host);
    PMPI_Comm_free(&host);
    PMPI_Comm_free(&node);
    if (gpmpi_host.failed && !attach(MPI_COMM_SELF))
        return GPMPI_ERR_MEMORY;
    for (uint32_t rank = 0; rank < gpmpi_host.size; rank++)
        bounces[rank].pin = (gpmpi_pin){gpmpi_host.base + rank * part_bytes + BOUNCE_OFFSET,
                                        GPMPI_BOUNCE_BYTES, NULL};
    shares = (gpmpi_extents){.bytes = part_bytes - SHARES_OFFSET};
    own_bounce = (gpmpi_extents){.bytes = GPMPI_BOUNCE_BYTES};
    gpmpi_export_start(
        (gpmpi_export_table *)(gpmpi_host.base + gpmpi_host.rank * part_bytes + PAGE));
    return gpmpi_import_start((gpmpi_export_table *)(gpmpi_host.base + PAGE), part_bytes,
                              gpmpi_host.size);
}

void gpmpi_arena_finish(bool stays_mapped)
{
    if (!gpmpi_host.base)
        return;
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
        gpmpi_host.base = NULL;
    unmap();
    pthread_mutex_unlock(&lock);
    PMPI_Group_free(&gpmpi_process.host_group);
}

bool gpmpi_arena_alive(uint32_t rank)
{
    struct flock theirs = byte_lock(rank);
    return rank == gpmpi_host.rank || fcntl(fd, F_GETLK, &theirs) != 0 || theirs.l_type != F_UNLCK;
}

static _Atomic uint32_t *users_of(uint64_t offset)
{
    return (_Atomic uint32_t *)(gpmpi_host.base + offset);
}

static void reclaim(uint64_t first)
{
    for (gpmpi_extent *share = shares.taken, *next; share; share = next) {
        next = share->next;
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
    reclaim(first);
    if (share && gpmpi_extents_take(&shares, bytes, bytes, share)) {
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
    return (_Atomic uint32_t *)(gpmpi_host.base + (1 + gpu->key % GPU_LINES) * 128);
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
