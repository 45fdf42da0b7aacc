#include "bare_nccl.h"

#include <dlfcn.h>

#include <nccl.h>

#include "fail.h"
#include "gpu.h"
#include "world.h"

#define NCCL_LIST(X)                                                                               \
    X(ncclGetErrorString)                                                                          \
    X(ncclGetUniqueId)                                                                             \
    X(ncclCommInitRank)                                                                            \
    X(ncclCommDestroy)                                                                             \
    X(ncclBroadcast)                                                                               \
    X(ncclReduce)                                                                                  \
    X(ncclAllReduce)                                                                               \
    X(ncclAllGather)                                                                               \
    X(ncclReduceScatter)                                                                           \
    X(ncclGroupStart)                                                                              \
    X(ncclGroupEnd)                                                                                \
    X(ncclSend)                                                                                    \
    X(ncclRecv)

static struct {
#define X(name) __typeof__(name) *(name);
    NCCL_LIST(X)
#undef X
} nccl;

static ncclComm_t comm;

#define NCCL(name, ...) check(nccl.name(__VA_ARGS__), #name)

static void check(ncclResult_t result, const char *call)
{
    if (result != ncclSuccess)
        bench_fail("%s failed: %s. NCCL needs a GPU or an NCCL_HOSTID for each rank; "
                   "NCCL_DEBUG=WARN tells more",
                   call, nccl.ncclGetErrorString(result));
}

static bool find_type(const bench_type *type, ncclDataType_t *found)
{
    static const struct {
        bench_encoding encoding;
        ncclDataType_t type;
        size_t bytes;
    } types[] = {
        {BENCH_REAL, ncclFloat32, 4}, {BENCH_REAL, ncclFloat64, 8},
        {BENCH_REAL, ncclFloat16, 2}, {BENCH_BFLOAT, ncclBfloat16, 2},
        {BENCH_SIGNED, ncclInt8, 1},  {BENCH_UNSIGNED, ncclUint8, 1},
        {BENCH_SIGNED, ncclInt32, 4}, {BENCH_UNSIGNED, ncclUint32, 4},
        {BENCH_SIGNED, ncclInt64, 8}, {BENCH_UNSIGNED, ncclUint64, 8},
    };
    for (size_t i = 0; i < BENCH_COUNT(types) && type->second.encoding == BENCH_ABSENT; i++) {
        if (types[i].encoding == type->first.encoding && types[i].bytes == type->extent) {
            *found = types[i].type;
            return true;
        }
    }
    return false;
}

static bool find_op(MPI_Op op, ncclRedOp_t *found)
{
    *found = op == MPI_PROD  ? ncclProd
             : op == MPI_MIN ? ncclMin
             : op == MPI_MAX ? ncclMax
                             : ncclSum;
    return *found != ncclSum || op == MPI_SUM;
}

bool bench_nccl_serves(const bench_row *row)
{
    ncclDataType_t type = ncclUint8;
    ncclRedOp_t op = ncclSum;
    if (row->operation->point_to_point || row->form != BENCH_BLOCKING || !row->memory->on_gpu)
        return false;
    if (row->op != NULL)
        return row->operation->pattern.source == BENCH_REDUCE_ALL && find_type(row->type, &type) &&
               find_op(row->op->handle, &op);
    return row->operation->pattern.source != BENCH_FROM_NEIGHBOR;
}

void bench_nccl_start(void)
{
    if (comm != NULL)
        return;
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    if (library == NULL)
        bench_fail("cannot load NCCL: %s", dlerror());
#define X(name) nccl.name = (__typeof__(nccl.name))bench_dlsym(library, #name, "update NCCL");
    NCCL_LIST(X)
#undef X

    ncclUniqueId id = {0};
    if (bench_world.rank == 0)
        NCCL(ncclGetUniqueId, &id);
    bench_pmpi.Bcast(&id, (int)sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    bench_world_barrier(); /* NCCL blocks without progressing MPI */
    NCCL(ncclCommInitRank, &comm, bench_world.ranks, id, bench_world.rank);
}

static void run_reduction(const bench_row *row, const bench_args *a)
{
    const bench_pattern *pattern = &row->operation->pattern;
    const size_t count = (size_t)a->count;
    ncclDataType_t type = ncclUint8;
    ncclRedOp_t op = ncclSum;
    find_type(row->type, &type);
    find_op(a->op, &op);
    if (pattern->send == BENCH_EACH_RANK)
        NCCL(ncclReduceScatter, a->send, a->recv, count, type, op, comm, bench_gpu.stream);
    else if (pattern->recv == BENCH_ONE_AT_ROOT)
        NCCL(ncclReduce, a->send, a->recv, count, type, op, BENCH_ROOT, comm, bench_gpu.stream);
    else
        NCCL(ncclAllReduce, a->send, a->recv, count, type, op, comm, bench_gpu.stream);
}

/* Gather, scatter and all-to-all, as NCCL's guide builds them. */
static void exchange(const bench_pattern *pattern, const bench_args *a, size_t bytes)
{
    const size_t sends = bench_pattern_blocks(pattern->send),
                 recvs = bench_pattern_blocks(pattern->recv);
    check(nccl.ncclGroupStart(), "ncclGroupStart");
    /* A rank with a single block sends it to the root or receives it from the root, rank 0. */
    for (size_t peer = 0; peer < sends; peer++)
        NCCL(ncclSend, (char *)a->send + peer * bytes, bytes, ncclUint8, (int)peer, comm,
             bench_gpu.stream);
    for (size_t peer = 0; peer < recvs; peer++)
        NCCL(ncclRecv, (char *)a->recv + peer * bytes, bytes, ncclUint8, (int)peer, comm,
             bench_gpu.stream);
    check(nccl.ncclGroupEnd(), "ncclGroupEnd");
}

void bench_nccl_run(const bench_row *row, const bench_args *args)
{
    const bench_pattern *pattern = &row->operation->pattern;
    const size_t bytes = (size_t)args->count * row->type->extent;
    void *either = bench_world.rank == BENCH_ROOT ? args->send : args->recv;
    if (row->op != NULL)
        run_reduction(row, args);
    else if (pattern->send == BENCH_ONE_AT_ROOT)
        NCCL(ncclBroadcast, either, either, bytes, ncclUint8, BENCH_ROOT, comm, bench_gpu.stream);
    else if (pattern->send == BENCH_ONE_BLOCK && pattern->recv == BENCH_EACH_RANK)
        NCCL(ncclAllGather, args->send, args->recv, bytes, ncclUint8, comm, bench_gpu.stream);
    else
        exchange(pattern, args, bytes);
    bench_gpu_wait();
}

void bench_nccl_stop(void)
{
    if (comm != NULL)
        NCCL(ncclCommDestroy, comm);
    comm = NULL;
}

int bench_nccl_loaded_version(void)
{
    int version = 0;
    void *library = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD);
    if (library == NULL)
        return 0;
    ((__typeof__(ncclGetVersion) *)bench_dlsym(library, "ncclGetVersion", "update NCCL"))(&version);
    dlclose(library);
    return version;
}
