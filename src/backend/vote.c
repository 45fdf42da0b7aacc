#include "backend/vote.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/real.h"
#include "runtime/runtime.h"
#include "runtime/wait.h"
#include "shm/arena.h"
#include "shm/slot.h"
#include "util/hash.h"

static MPI_Datatype result_type = MPI_DATATYPE_NULL;
static MPI_Op merge_op = MPI_OP_NULL;

/* NOLINTNEXTLINE(readability-non-const-parameter): MPI_User_function */
static void merge_results(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)type;
    for (size_t i = 0; i < (size_t)*count; i++) { /* the library's buffers may be unaligned */
        gpmpi_vote_result result, other;
        memcpy(&other, (char *)in + i * sizeof other, sizeof other);
        memcpy(&result, (char *)inout + i * sizeof result, sizeof result);
        gpmpi_vote_merge(&result, &other);
        memcpy((char *)inout + i * sizeof result, &result, sizeof result);
    }
}

gpmpi_status gpmpi_vote_start(void)
{
    return PMPI_Type_contiguous((int)sizeof(gpmpi_vote_result), MPI_BYTE, &result_type) ==
                       MPI_SUCCESS &&
                   PMPI_Type_commit(&result_type) == MPI_SUCCESS &&
                   PMPI_Op_create(merge_results, 1, &merge_op) == MPI_SUCCESS
               ? GPMPI_OK
               : GPMPI_ERR_MPI;
}

void gpmpi_vote_finish(void)
{
    PMPI_Type_free(&result_type);
    PMPI_Op_free(&merge_op);
}

gpmpi_gpu *gpmpi_vote_gpu(const gpmpi_operands *operands)
{
    if (operands->gpu)
        return operands->gpu;
    return gpmpi_gpu_alive(operands->comm->gpu) ? operands->comm->gpu : gpmpi_gpu_current();
}

uint64_t gpmpi_vote_gpu_id(const gpmpi_gpu *gpu)
{
    return gpu->key ^ gpmpi_host.id;
}

/* The bytes that this rank sends to one peer, or receives from it. */
typedef struct edge {
    uint32_t peer;
    int32_t tag;
    uint64_t bytes;
} edge;

/* Returns whether the side's one block is sent to every rank, or reduced from every rank. */
static bool fans_out(const gpmpi_operands *operands, gpmpi_direction dir)
{
    return operands->coll->pattern ==
           (dir == GPMPI_DIR_SEND ? GPMPI_PATTERN_ALLGATHER : GPMPI_PATTERN_REDUCE_SCATTER);
}

static uint32_t count_edges(const gpmpi_operands *operands, gpmpi_direction dir)
{
    return fans_out(operands, dir) ? operands->comm->size : operands->side[dir].blocks;
}

/* Returns one edge of a collective in which only each sender and its receiver know a block's
 * size. */
static edge edge_at(const gpmpi_operands *operands, gpmpi_direction dir, uint32_t index)
{
    const gpmpi_side *side = &operands->side[dir];
    if (fans_out(operands, dir)) {
        const bool stays =
            dir == GPMPI_DIR_SEND && operands->side[GPMPI_DIR_RECV].skip == (int32_t)index;
        return (edge){index, 0, stays ? 0 : side->first.bytes};
    }
    const uint64_t bytes = gpmpi_side_block(side, index).bytes;
    if (side->links)
        return (edge){bytes > 0 ? (uint32_t)side->links[index].peer : 0, side->links[index].tag,
                      bytes};
    return (edge){operands->coll->split[dir] == GPMPI_SPLIT_ONE ? (uint32_t)operands->root : index,
                  0, bytes};
}

/* Returns a weighted sum of the bytes that this rank sends, minus the bytes that it expects. If all
 * sizes match, the sums of all ranks add up to 0. The weights are odd, and an odd number times a
 * difference is never 0 modulo 2^64. So a single mismatched pair is always found. */
static uint64_t balance(const gpmpi_operands *operands)
{
    const uint64_t rank = operands->comm->rank;
    uint64_t sum = 0;
    for (gpmpi_direction dir = GPMPI_DIR_SEND; dir <= GPMPI_DIR_RECV; dir++) {
        for (uint32_t i = 0; i < count_edges(operands, dir); i++) {
            const edge one = edge_at(operands, dir, i);
            const uint64_t pair =
                dir == GPMPI_DIR_SEND ? rank << 32 | one.peer : (uint64_t)one.peer << 32 | rank;
            const uint64_t term = (gpmpi_hash(pair, (uint64_t)one.tag) | 1) * one.bytes;
            sum += dir == GPMPI_DIR_SEND ? term : 0 - term;
        }
    }
    return sum;
}

gpmpi_vote gpmpi_vote_make(const gpmpi_operands *operands, gpmpi_status status)
{
    const gpmpi_side *send = &operands->side[GPMPI_DIR_SEND],
                     *recv = &operands->side[GPMPI_DIR_RECV];
    const gpmpi_gpu *gpu = gpmpi_vote_gpu(operands);
    gpmpi_vote vote = {.bytes = gpmpi_max(send->bytes, recv->bytes),
                       .block = gpmpi_max(send->largest, recv->largest),
                       .gpu = gpu ? gpmpi_vote_gpu_id(gpu) : 0,
                       .root = operands->root,
                       .traits = operands->traits | (gpu ? 0U : GPMPI_HAS_NO_GPU),
                       .kind = (uint8_t)operands->kind,
                       .form = (uint8_t)operands->form,
                       .op = (uint8_t)operands->op,
                       .kernel = (uint8_t)operands->kernel,
                       .status = (uint8_t)status,
                       .reach = {GPMPI_REACH_NONE, GPMPI_REACH_NONE}};
    if (status != GPMPI_OK)
        return vote;
    if (!gpmpi_coll_uniform(operands->coll)) {
        vote.check = balance(operands);
        return vote;
    }
    vote.check = (send->blocks > 0 ? send : recv)->first.bytes;
    if (send->blocks > 0 && recv->blocks > 0 && send->first.bytes != recv->first.bytes &&
        !operands->opaque) {
        gpmpi_vote_log_sizes(&vote, operands->comm->rank, send->first.bytes, operands->comm->rank,
                             recv->first.bytes);
        vote.status = GPMPI_ERR_SIZES_DIFFER;
    }
    return vote;
}

static gpmpi_status await(const gpmpi_operands *operands, MPI_Request *request)
{
    return gpmpi_wait_request(
        request, gpmpi_kind_mpi_name(operands->kind, operands->form), operands->comm->handle,
        "other ranks to arrive; a rank that does not print this is one of them");
}

/* A rank that times out cannot withdraw its vote, so a rank that comes late finds the vote
 * complete. Where ranks can time out, this second reduction tells the late rank that the others
 * have left the call. */
static gpmpi_status confirm(const gpmpi_operands *operands, gpmpi_status status)
{
    gpmpi_comm *comm = operands->comm;
    MPI_Request request = MPI_REQUEST_NULL;
    comm->gave_up = status != GPMPI_OK;
    if (GPMPI_REAL(Iallreduce)(MPI_IN_PLACE, &comm->gave_up, 1, MPI_INT, MPI_MAX, comm->handle,
                               &request) != MPI_SUCCESS)
        return GPMPI_ERR_MPI;
    if (status == GPMPI_OK)
        status = await(operands, &request);
    return status == GPMPI_OK && comm->gave_up ? GPMPI_ERR_PEER : status;
}

gpmpi_status gpmpi_vote_over_mpi(const gpmpi_operands *operands, const gpmpi_vote *vote,
                                 gpmpi_vote_result *result)
{
    gpmpi_comm *comm = operands->comm;
    MPI_Request request = MPI_REQUEST_NULL;
    if (comm->vote_failure != GPMPI_OK)
        return comm->vote_failure;
    _Static_assert(sizeof *result <= sizeof comm->vote_buffer, "the result must fit");
    *result = gpmpi_vote_result_of(vote, comm->rank);
    memcpy(comm->vote_buffer, result, sizeof *result);
    if (GPMPI_REAL(Iallreduce)(MPI_IN_PLACE, comm->vote_buffer, 1, result_type, merge_op,
                               comm->handle, &request) != MPI_SUCCESS)
        return GPMPI_ERR_MPI;
    gpmpi_status status = await(operands, &request);
    if (gpmpi_process.any_timeout)
        status = confirm(operands, status);
    comm->vote_failure = status;
    if (status == GPMPI_OK)
        memcpy(result, comm->vote_buffer, sizeof *result);
    else
        gpmpi_comm_hold(
            comm); /* never released: the MPI library may still write to `vote_buffer` */
    return status;
}

void gpmpi_vote_explain(const gpmpi_operands *operands, const gpmpi_vote *vote)
{
    MPI_Comm comm = operands->comm->handle;
    const size_t size = operands->comm->size;
    const int rank = (int)operands->comm->rank;
    /* Three arrays, indexed by peer: the bytes that this rank sends to it, the bytes that this rank
     * expects from it, and the bytes that it really sends to this rank. */
    uint64_t *totals = calloc(3 * size, sizeof *totals);
    int ready = totals != NULL;
    GPMPI_REAL(Allreduce)(MPI_IN_PLACE, &ready, 1, MPI_INT, MPI_MIN, comm);
    if (ready && totals) {
        uint64_t found[3] = {0}; /* the sender, what it sends, and what is expected */
        int finder = (int)size;
        for (gpmpi_direction dir = GPMPI_DIR_SEND; dir <= GPMPI_DIR_RECV; dir++)
            for (uint32_t i = 0; i < count_edges(operands, dir); i++)
                totals[dir * size + edge_at(operands, dir, i).peer] +=
                    edge_at(operands, dir, i).bytes;
        GPMPI_REAL(Alltoall)(totals, 1, MPI_UINT64_T, totals + 2 * size, 1, MPI_UINT64_T, comm);
        for (size_t peer = 0; peer < size && finder != rank; peer++) {
            memcpy(found, (uint64_t[]){peer, totals[2 * size + peer], totals[size + peer]},
                   sizeof found);
            finder = found[1] != found[2] ? rank : finder;
        }
        GPMPI_REAL(Allreduce)(MPI_IN_PLACE, &finder, 1, MPI_INT, MPI_MIN, comm);
        if (finder < (int)size &&
            GPMPI_REAL(Bcast)(found, 3, MPI_UINT64_T, finder, comm) == MPI_SUCCESS)
            gpmpi_vote_log_sizes(vote, (uint32_t)found[0], found[1], (uint32_t)finder, found[2]);
    }
    free(totals);
}
