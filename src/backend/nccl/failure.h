/* Failures of NCCL to start or to connect, after which calls fall back to another backend: their
 * cause, the ranks' agreement on them, and the warning. The caller must hold the backend's lock. */
#ifndef GPMPI_BACKEND_NCCL_FAILURE_H
#define GPMPI_BACKEND_NCCL_FAILURE_H

#include "backend/nccl/library.h"
#include "backend/operands.h"

/* These note that `step` has failed on this rank, for the next agreement. */
void gpmpi_nccl_failure_note(const char *step, const char *what);
void gpmpi_nccl_failure_note_result(const char *step, ncclResult_t result);

/* Likewise for a reason why NCCL cannot even be tried. That costs no time, and so does not count
 * towards giving up. */
void gpmpi_nccl_failure_note_obstacle(const char *obstacle);

/* Call this before trying to start NCCL. If it has failed too often in a row, this notes the last
 * failure again. */
void gpmpi_nccl_failure_recall(void);

/* Notes that a call has run through NCCL, which ends a row of failures. */
void gpmpi_nccl_failure_forget(void);

/* Collective. Like gpmpi_nccl_agree, for up to GPMPI_AGREE_VALUES - 2 values. It also sets `failed`
 * to whether any rank has noted a failure since its last agreement. The lowest such rank warns,
 * unless some rank has warned before. */
gpmpi_status gpmpi_nccl_failure_agree(const gpmpi_operands *operands, int64_t *values,
                                      uint32_t count, bool *failed);

#endif
