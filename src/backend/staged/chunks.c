#include "backend/staged/chunks.h"

#include "backend/staged/staging.h"
#include "runtime/real.h"
#include "util/arith.h"

static gpmpi_status agree(gpmpi_status status, MPI_Comm comm)
{
    int failed = status != GPMPI_OK;
    if (GPMPI_REAL(Allreduce)(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_MAX, comm) != MPI_SUCCESS)
        return GPMPI_ERR_MPI;
    return status == GPMPI_OK && failed ? GPMPI_ERR_PEER : status;
}

static void keep_first_error(gpmpi_status *first, gpmpi_status status)
{
    if (*first == GPMPI_OK)
        *first = status;
}

/* A rank whose copies fail goes on making the MPI calls, so that no other rank hangs. The others
 * learn of the failure at the end. */
static gpmpi_status run(gpmpi_staging halves[2], uint64_t chunk, uint64_t rounds, int *code)
{
    gpmpi_status status = GPMPI_OK;
    gpmpi_staging_start(&halves[0], GPMPI_DIR_SEND);
    for (uint64_t round = 0; round < rounds && *code == MPI_SUCCESS; round++) {
        gpmpi_staging *now = &halves[round % 2], *other = &halves[1 - round % 2];
        keep_first_error(&status, gpmpi_staging_finish(now, GPMPI_DIR_SEND));
        if (round > 0)
            keep_first_error(&status, gpmpi_staging_finish(other, GPMPI_DIR_RECV));
        if (round + 1 < rounds) {
            gpmpi_staging_set_chunk(other, (round + 1) * chunk);
            gpmpi_staging_start(other, GPMPI_DIR_SEND);
        }
        *code = gpmpi_call_issue(&now->call);
        if (*code == MPI_SUCCESS)
            gpmpi_staging_start(now, GPMPI_DIR_RECV);
    }
    if (*code == MPI_SUCCESS)
        keep_first_error(&status, gpmpi_staging_finish(&halves[(rounds - 1) % 2], GPMPI_DIR_RECV));
    for (int i = 0; i < 2; i++)
        (void)gpmpi_copier_wait(&halves[i].copier);
    return status;
}

gpmpi_status gpmpi_staged_chunks(gpmpi_operation *operation)
{
    const gpmpi_call *call = operation->call;
    const gpmpi_operands *operands = &operation->operands;
    const uint64_t chunk = operation->chunk_bytes;
    int *code = &operation->code;
    gpmpi_staging halves[2];
    gpmpi_status status = gpmpi_staging_make(&halves[0], call, operands, chunk);
    keep_first_error(&status, gpmpi_staging_make(&halves[1], call, operands, chunk));
    status = agree(status, call->comm);
    if (status == GPMPI_OK) {
        status =
            run(halves, chunk, gpmpi_divide_up(gpmpi_max(operation->result.block, 1), chunk), code);
        status = *code == MPI_SUCCESS ? agree(status, call->comm) : GPMPI_OK;
    }
    for (int i = 0; i < 2; i++)
        gpmpi_staging_free(&halves[i]);
    return status;
}
