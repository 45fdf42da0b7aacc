/* Keeps a counter for each kind, form, size range and route, and merges them over the ranks. */
#include "report/stats.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Size ranges end at 64, 256, 1K and so on to 4G; the last has no end. */
#define RANGES 15
#define FIRST_BOUND UINT64_C(64)

#define CELLS ((size_t)GPMPI_KINDS * GPMPI_FORMS * RANGES * GPMPI_BACKENDS * GPMPI_REASONS)
#define MAP_BYTES ((CELLS + 7) / 8)

/* Rows merged by one reduction. A batch of fixed size fits on the stack, so no rank can drop out of
 * the collective for lack of memory. */
#define BATCH 128

enum {
    SUM_RANKS,
    SUM_CALLS,
    SUM_BYTES,
    SUM_NS,
    SUM_WAIT_NS,
    SUM_STREAM_NS,
    SUMS
};

enum {
    MAX_NS,
    MAX_TOTAL_NS,
    MAXIMA
};

typedef struct cell {
    _Atomic uint64_t calls, bytes, ns, wait_ns, stream_ns;
} cell;

typedef struct batch {
    size_t count;
    size_t index[BATCH];
    uint64_t sums[BATCH][SUMS];
    uint64_t maxima[BATCH][MAXIMA];
} batch;

/* One cell for every possible row; only the few pages in use ever take memory. It is never freed,
 * since other threads may still be counting. */
static cell *cells;

/* The smallest size in `range`. */
static uint64_t bound(size_t range)
{
    if (range == 0)
        return 0;
    return range == RANGES ? UINT64_MAX : FIRST_BOUND << (2 * (range - 1));
}

bool gpmpi_stats_start(void)
{
    if (!cells)
        cells = calloc(CELLS, sizeof *cells);
    return cells != NULL;
}

static gpmpi_backend backend_of(size_t index)
{
    return (gpmpi_backend)(index / GPMPI_REASONS % GPMPI_BACKENDS);
}

/* A row is 1 + the index of its cell. */
gpmpi_report_row gpmpi_stats_add(gpmpi_kind kind, gpmpi_form form, gpmpi_route route,
                                 uint64_t bytes)
{
    size_t range = 0;
    while (range + 1 < RANGES && bytes >= bound(range + 1))
        range++;
    const size_t group = ((size_t)kind * GPMPI_FORMS + form) * RANGES + range;
    const size_t index = (group * GPMPI_BACKENDS + route.backend) * GPMPI_REASONS + route.reason;
    atomic_fetch_add_explicit(&cells[index].calls, 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&cells[index].bytes, bytes, memory_order_relaxed);
    return (gpmpi_report_row)(index + 1);
}

/* A host call waits for no stream, although gpmpi may poll one meanwhile for another request. */
void gpmpi_stats_add_time(gpmpi_report_row row, gpmpi_report_time time, bool is_wait)
{
    cell *own = &cells[row - 1];
    atomic_fetch_add_explicit(is_wait ? &own->wait_ns : &own->ns, time.ns, memory_order_relaxed);
    if (time.stream_ns > 0 && backend_of(row - 1) != GPMPI_BACKEND_HOST)
        atomic_fetch_add_explicit(&own->stream_ns, time.stream_ns, memory_order_relaxed);
}

static gpmpi_stats_row row_of(const batch *merged, size_t i)
{
    const size_t index = merged->index[i];
    const size_t group = index / GPMPI_REASONS / GPMPI_BACKENDS;
    return (gpmpi_stats_row){
        .kind = (gpmpi_kind)(group / RANGES / GPMPI_FORMS),
        .form = (gpmpi_form)(group / RANGES % GPMPI_FORMS),
        .from = bound(group % RANGES),
        .to = bound(group % RANGES + 1),
        .route = {backend_of(index), (gpmpi_reason)(index % GPMPI_REASONS)},
        .ranks = merged->sums[i][SUM_RANKS],
        .calls = merged->sums[i][SUM_CALLS],
        .bytes = merged->sums[i][SUM_BYTES],
        .ns = merged->sums[i][SUM_NS],
        .max_rank_ns = merged->maxima[i][MAX_NS],
        .wait_ns = merged->sums[i][SUM_WAIT_NS],
        .stream_ns = merged->sums[i][SUM_STREAM_NS],
        .max_rank_total_ns = merged->maxima[i][MAX_TOTAL_NS],
    };
}

/* Sets a bit in `map` for each cell that any rank has used, and adds their number to `used`.
 * Returns false if MPI fails. */
static bool map_used(MPI_Comm comm, uint8_t *map, size_t *used)
{
    for (size_t index = 0; cells && index < CELLS; index++)
        if (atomic_load_explicit(&cells[index].calls, memory_order_relaxed) != 0)
            map[index / 8] |= (uint8_t)(1U << index % 8);
    if (comm != MPI_COMM_NULL &&
        PMPI_Allreduce(MPI_IN_PLACE, map, (int)MAP_BYTES, MPI_BYTE, MPI_BOR, comm) != MPI_SUCCESS)
        return false;
    for (size_t i = 0; i < MAP_BYTES; i++)
        *used += (size_t)__builtin_popcount(map[i]);
    return true;
}

/* Fills a zeroed batch with this rank's counts for the cells in `map`, from `*next` on, and
 * advances `*next`. */
static void fill(batch *own, const uint8_t *map, size_t *next)
{
    for (; *next < CELLS && own->count < BATCH; ++*next) {
        if (!(map[*next / 8] >> *next % 8 & 1))
            continue;
        const size_t i = own->count++;
        own->index[i] = *next;
        if (!cells)
            continue;
        own->sums[i][SUM_CALLS] = atomic_load(&cells[*next].calls);
        own->sums[i][SUM_RANKS] = own->sums[i][SUM_CALLS] != 0;
        own->sums[i][SUM_BYTES] = atomic_load(&cells[*next].bytes);
        own->sums[i][SUM_NS] = own->maxima[i][MAX_NS] = atomic_load(&cells[*next].ns);
        own->sums[i][SUM_WAIT_NS] = atomic_load(&cells[*next].wait_ns);
        own->sums[i][SUM_STREAM_NS] = atomic_load(&cells[*next].stream_ns);
        own->maxima[i][MAX_TOTAL_NS] = own->sums[i][SUM_NS] + own->sums[i][SUM_WAIT_NS];
    }
}

/* This avoids MPI_IN_PLACE, with which MPICH 4.0 crashes in a large reduction whose root is not
 * rank 0. */
static bool reduce(const batch *own, batch *merged, MPI_Comm comm, int root)
{
    const int count = (int)own->count;
    *merged = *own;
    return comm == MPI_COMM_NULL ||
           (PMPI_Reduce(own->sums, merged->sums, count * SUMS, MPI_UINT64_T, MPI_SUM, root, comm) ==
                MPI_SUCCESS &&
            PMPI_Reduce(own->maxima, merged->maxima, count * MAXIMA, MPI_UINT64_T, MPI_MAX, root,
                        comm) == MPI_SUCCESS);
}

static int by_time(const void *first, const void *second)
{
    const gpmpi_stats_row *a = first, *b = second;
    const int hosts =
        (a->route.backend == GPMPI_BACKEND_HOST) - (b->route.backend == GPMPI_BACKEND_HOST);
    return hosts != 0 ? hosts
                      : (a->max_rank_total_ns < b->max_rank_total_ns) -
                            (a->max_rank_total_ns > b->max_rank_total_ns);
}

/* Only reductions are used, so no rank's time or memory grows with the number of ranks. */
gpmpi_stats_row *gpmpi_stats_merge(MPI_Comm comm, int root, size_t *count)
{
    uint8_t map[MAP_BYTES] = {0};
    int rank = root;
    *count = 0;
    if (comm != MPI_COMM_NULL)
        PMPI_Comm_rank(comm, &rank);
    if (!map_used(comm, map, count))
        return NULL;

    gpmpi_stats_row *rows = rank == root ? calloc(*count + 1, sizeof *rows) : NULL;
    for (size_t done = 0, next = 0; done < *count;) {
        batch own = {0};
        batch merged;
        fill(&own, map, &next);
        if (!reduce(&own, &merged, comm, root)) {
            free(rows);
            return NULL;
        }
        for (size_t i = 0; rows && i < own.count; i++)
            rows[done + i] = row_of(&merged, i);
        done += own.count;
    }
    if (rows)
        qsort(rows, *count, sizeof *rows, by_time);
    return rows;
}
