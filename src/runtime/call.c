#include "runtime/call.h"

#define ROW(pattern, out, in, sends, receives, sized, synchronises)                                \
    {                                                                                              \
        GPMPI_PATTERN_##pattern, {GPMPI_SPLIT_##out, GPMPI_SPLIT_##in},                            \
            {GPMPI_##sends, GPMPI_##receives}, sized, synchronises                                 \
    }

const gpmpi_collective gpmpi_collectives[GPMPI_REDUCE_LOCAL] = {
    [GPMPI_BCAST] = ROW(BCAST, ONE, ONE, ON_ROOT, ON_OTHERS, true, false),
    [GPMPI_REDUCE] = ROW(REDUCE, ONE, ONE, ON_ALL, ON_ROOT, true, false),
    [GPMPI_ALLREDUCE] = ROW(ALLREDUCE, ONE, ONE, ON_ALL, ON_ALL, true, true),
    [GPMPI_GATHER] = ROW(GATHER, ONE, EACH, ON_ALL, ON_ROOT, true, false),
    [GPMPI_GATHERV] = ROW(GATHER, ONE, VARIED, ON_ALL, ON_ROOT, false, false),
    [GPMPI_SCATTER] = ROW(SCATTER, EACH, ONE, ON_ROOT, ON_ALL, true, false),
    [GPMPI_SCATTERV] = ROW(SCATTER, VARIED, ONE, ON_ROOT, ON_ALL, false, false),
    [GPMPI_ALLGATHER] = ROW(ALLGATHER, ONE, EACH, ON_ALL, ON_ALL, true, true),
    [GPMPI_ALLGATHERV] = ROW(ALLGATHER, ONE, VARIED, ON_ALL, ON_ALL, true, true),
    [GPMPI_ALLTOALL] = ROW(ALLTOALL, EACH, EACH, ON_ALL, ON_ALL, true, true),
    [GPMPI_ALLTOALLV] = ROW(ALLTOALL, VARIED, VARIED, ON_ALL, ON_ALL, false, true),
    [GPMPI_ALLTOALLW] = ROW(ALLTOALL, TYPED, TYPED, ON_ALL, ON_ALL, false, true),
    [GPMPI_REDUCE_SCATTER] = ROW(REDUCE_SCATTER, LISTED, OWN, ON_ALL, ON_ALL, true, true),
    [GPMPI_REDUCE_SCATTER_BLOCK] = ROW(REDUCE_SCATTER, EACH, ONE, ON_ALL, ON_ALL, true, true),
    [GPMPI_SCAN] = ROW(SCAN, ONE, ONE, ON_ALL, ON_ALL, true, false),
    [GPMPI_EXSCAN] = ROW(EXSCAN, ONE, ONE, ON_ALL, AFTER_FIRST, true, false),
    [GPMPI_NEIGHBOR_ALLGATHER] = ROW(NEIGHBORS, ONE, EACH, ON_ALL, ON_ALL, false, false),
    [GPMPI_NEIGHBOR_ALLGATHERV] = ROW(NEIGHBORS, ONE, VARIED, ON_ALL, ON_ALL, false, false),
    [GPMPI_NEIGHBOR_ALLTOALL] = ROW(NEIGHBORS, EACH, EACH, ON_ALL, ON_ALL, false, false),
    [GPMPI_NEIGHBOR_ALLTOALLV] = ROW(NEIGHBORS, VARIED, VARIED, ON_ALL, ON_ALL, false, false),
    [GPMPI_NEIGHBOR_ALLTOALLW] = ROW(NEIGHBORS, TYPED, TYPED, ON_ALL, ON_ALL, false, false),
};
