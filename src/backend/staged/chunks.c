/* Staging a large blocking call chunk by chunk, in bounded memory. While MPI works on one chunk,
 * the GPU copies the next one's inputs in. */
#include "backend/staged/staged.h"
#include "backend/staged/staging.h"
#include "runtime/real.h"
#include "select/select.h"
#include "util/arith.h"

#define SIDE_BYTES (4 * GPMPI_MIB)   /* of one side of one chunk */
#define LEAST_CHUNK (48 * GPMPI_KIB) /* of one block: smaller messages waste the network */
#define GRAIN 64                     /* elements, or bytes: chunks stay aligned */
#define NEIGHBORS 6                  /* ranks do not know each other's number */

static uint64_t chunk_of(const gpmpi_operands *operands)
{
    const gpmpi_collective *coll = operands->coll;
    uint64_t blocks = 1;
    if (coll->pattern == GPMPI_PATTERN_NEIGHBORS)
        blocks = NEIGHBORS;
    else if (coll->split[GPMPI_DIR_SEND] != GPMPI_SPLIT_ONE ||
             coll->split[GPMPI_DIR_RECV] != GPMPI_SPLIT_ONE)
        blocks = operands->comm->size;
    const uint64_t grain = GRAIN * (gpmpi_coll_reduces(coll) ? operands->reduced_type->size : 1);
    return gpmpi_round_up(gpmpi_max(SIDE_BYTES / blocks, LEAST_CHUNK), grain);
}

/* Ranks may cut one signature into different derived types, so only a predefined one is divided.
 * Chunks travel as bytes, which also spares a host rank MPICH 4.0's fault: it cannot unpack a
 * struct from a contiguous message that comes in fragments. */
bool gpmpi_staged_splits(const gpmpi_operands *operands, const gpmpi_vote_result *result)
{
    if (operands->form != GPMPI_BLOCKING ||
        (result->traits & (GPMPI_HAS_IRREGULAR | GPMPI_HAS_DERIVED_OP)))
        return false;
    if ((result->traits & GPMPI_HAS_HOST) && (result->traits & GPMPI_HAS_GAPS) &&
        !gpmpi_coll_reduces(operands->coll))
        return true;
    return result->bytes > 2 * SIDE_BYTES && result->block > chunk_of(operands);
}

static gpmpi_status agree(gpmpi_status status, MPI_Comm comm)
{
    int failed = status != GPMPI_OK;
    if (GPMPI_REAL(Allreduce)(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_MAX, comm) != MPI_SUCCESS)
        return GPMPI_ERR_MPI;
    return status == GPMPI_OK && failed ? GPMPI_ERR_PEER : status;
}

static void note(gpmpi_status *first, gpmpi_status status)
{
    if (*first == GPMPI_OK)
        *first = status;
}

/* A rank whose copies fail goes on calling MPI, and all hear of it at the end. */
static gpmpi_status run(gpmpi_staging halves[2], uint64_t chunk, uint64_t rounds, int *code)
{
    gpmpi_status status = GPMPI_OK;
    gpmpi_staging_start(&halves[0], GPMPI_DIR_SEND);
    for (uint64_t round = 0; round < rounds && *code == MPI_SUCCESS; round++) {
        gpmpi_staging *now = &halves[round % 2], *other = &halves[1 - round % 2];
        note(&status, gpmpi_staging_finish(now, GPMPI_DIR_SEND));
        if (round > 0)
            note(&status, gpmpi_staging_finish(other, GPMPI_DIR_RECV));
        if (round + 1 < rounds) {
            gpmpi_staging_aim(other, (round + 1) * chunk);
            gpmpi_staging_start(other, GPMPI_DIR_SEND);
        }
        *code = gpmpi_call_issue(&now->call);
        if (*code == MPI_SUCCESS)
            gpmpi_staging_start(now, GPMPI_DIR_RECV);
    }
    if (*code == MPI_SUCCESS)
        note(&status, gpmpi_staging_finish(&halves[(rounds - 1) % 2], GPMPI_DIR_RECV));
    for (int i = 0; i < 2; i++)
        (void)gpmpi_copier_wait(&halves[i].copier);
    return status;
}

gpmpi_status gpmpi_staged_chunks(const gpmpi_call *call, const gpmpi_operands *operands,
                                 const gpmpi_vote_result *result, int *code)
{
    const uint64_t chunk = chunk_of(operands);
    gpmpi_staging halves[2];
    gpmpi_status status = gpmpi_staging_make(&halves[0], call, operands, chunk);
    note(&status, gpmpi_staging_make(&halves[1], call, operands, chunk));
    status = agree(status, call->comm);
    if (status == GPMPI_OK) {
        status = run(halves, chunk, gpmpi_divide_up(gpmpi_max(result->block, 1), chunk), code);
        status = *code == MPI_SUCCESS ? agree(status, call->comm) : GPMPI_OK;
    }
    for (int i = 0; i < 2; i++)
        gpmpi_staging_free(&halves[i]);
    return status;
}
