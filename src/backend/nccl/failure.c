#include "backend/nccl/failure.h"

#include <stdio.h>
#include <string.h>

#include "backend/nccl/gpu_map.h"
#include "util/log.h"

/* A process stops trying to start NCCL after this many failures in a row. Each attempt takes about
 * a second, and a program may make hundreds of communicators. */
#define ATTEMPTS 4

/* The values that every agreement has. Each is reduced with MPI_MAX. */
enum {
    /* The rank with the greatest value here prints the warning. One rank's failure gives the others
     * ncclRemoteError, so a rank with any other failure comes first, and then the lowest rank. The
     * value is 0 if the rank has not failed. */
    FAILED_RANK,
    WARNED,
    OWN_VALUES
};

static char cause[600];   /* of the last failure */
static bool is_remote;    /* the last failure was ncclRemoteError */
static bool unreported;   /* no agreement has carried it yet */
static unsigned failures; /* in a row */
static bool warned;       /* some rank has printed the warning, as far as this one knows */

void gpmpi_nccl_failure_note(const char *step, const char *what)
{
    failures++;
    is_remote = false;
    unreported = true;
    (void)snprintf(cause, sizeof cause, "%s: %s", step, what);
}

/* NCCL keeps the text of its last warning, even if it has not printed it. */
void gpmpi_nccl_failure_note_result(const char *step, ncclResult_t result)
{
    const char *detail = gpmpi_nccl.ncclGetLastError(NULL);
    char what[400];
    (void)snprintf(what, sizeof what, "%s%s%.*s", gpmpi_nccl.ncclGetErrorString(result),
                   detail[0] != '\0' ? ": " : "", (int)strcspn(detail, "\n"), detail);
    gpmpi_nccl_failure_note(step, what);
    is_remote = result == ncclRemoteError;
}

void gpmpi_nccl_failure_note_obstacle(const char *obstacle)
{
    unreported = true;
    is_remote = false;
    (void)snprintf(cause, sizeof cause, "%s", obstacle);
}

void gpmpi_nccl_failure_recall(void)
{
    unreported = failures >= ATTEMPTS;
}

void gpmpi_nccl_failure_forget(void)
{
    failures = 0;
}

gpmpi_status gpmpi_nccl_failure_agree(const gpmpi_operands *operands, int64_t *values,
                                      uint32_t count, bool *failed)
{
    const int64_t size = operands->comm->size;
    const int64_t own = (is_remote ? size : 2 * size) - operands->comm->rank;
    int64_t all[GPMPI_AGREE_VALUES] = {[FAILED_RANK] = unreported ? own : 0, [WARNED] = warned};
    unreported = false;
    memcpy(all + OWN_VALUES, values, count * sizeof *values);
    const gpmpi_status status = gpmpi_nccl_agree(operands, all, OWN_VALUES + count);
    *failed = status == GPMPI_OK && all[FAILED_RANK] != 0;
    if (status != GPMPI_OK)
        return status;
    memcpy(values, all + OWN_VALUES, count * sizeof *values);
    if (all[FAILED_RANK] == own && !all[WARNED])
        GPMPI_WARN("NCCL cannot start on this rank (%s), so calls between GPUs go without it; %s",
                   cause, gpmpi_reason_cure(GPMPI_WHY_NO_NCCL));
    warned = all[WARNED] || *failed;
    return GPMPI_OK;
}
