/* What each collective's buffers look like. */
#include "draw.h"

enum {
    NEAR = NEIGHBOURLY | NEVER_IN_PLACE,
    BY_PAIR = SIZED_BY_SOURCE | SIZED_BY_BLOCK
};

const collective collectives[COLLS] = {
    [BCAST] = {"bcast", ONE_BLOCK, ONE_BLOCK, ROOT_SENDS | NEVER_IN_PLACE},
    [REDUCE] = {"reduce", ONE_BLOCK, ONE_BLOCK, REDUCES | ROOT_RECEIVES},
    [ALLREDUCE] = {"allreduce", ONE_BLOCK, ONE_BLOCK, REDUCES},
    [GATHER] = {"gather", ONE_BLOCK, IN_A_ROW, ROOT_RECEIVES},
    [GATHERV] = {"gatherv", ONE_BLOCK, PLACED, ROOT_RECEIVES | SIZED_BY_SOURCE},
    [SCATTER] = {"scatter", IN_A_ROW, ONE_BLOCK, ROOT_SENDS},
    [SCATTERV] = {"scatterv", PLACED, ONE_BLOCK, ROOT_SENDS | SIZED_BY_BLOCK},
    [ALLGATHER] = {"allgather", ONE_BLOCK, IN_A_ROW, 0},
    [ALLGATHERV] = {"allgatherv", ONE_BLOCK, PLACED, SIZED_BY_SOURCE},
    [ALLTOALL] = {"alltoall", IN_A_ROW, IN_A_ROW, 0},
    [ALLTOALLV] = {"alltoallv", PLACED, PLACED, BY_PAIR},
    [ALLTOALLW] = {"alltoallw", TYPED, TYPED, BY_PAIR},
    [REDUCE_SCATTER] = {"reduce_scatter", IN_A_ROW, ONE_BLOCK, REDUCES | SIZED_BY_BLOCK},
    [REDUCE_SCATTER_BLOCK] = {"reduce_scatter_block", IN_A_ROW, ONE_BLOCK, REDUCES},
    [SCAN] = {"scan", ONE_BLOCK, ONE_BLOCK, REDUCES},
    [EXSCAN] = {"exscan", ONE_BLOCK, ONE_BLOCK, REDUCES},
    [NEIGHBOR_ALLGATHER] = {"neighbor_allgather", ONE_BLOCK, IN_A_ROW, NEAR},
    [NEIGHBOR_ALLGATHERV] = {"neighbor_allgatherv", ONE_BLOCK, PLACED, NEAR | SIZED_BY_SOURCE},
    [NEIGHBOR_ALLTOALL] = {"neighbor_alltoall", IN_A_ROW, IN_A_ROW, NEAR},
    [NEIGHBOR_ALLTOALLV] = {"neighbor_alltoallv", PLACED, PLACED, NEAR | BY_PAIR},
    [NEIGHBOR_ALLTOALLW] = {"neighbor_alltoallw", TYPED, TYPED, NEAR | BY_PAIR},
    [REDUCE_LOCAL] = {"reduce_local", ONE_BLOCK, ONE_BLOCK, REDUCES | NEVER_IN_PLACE},
};
