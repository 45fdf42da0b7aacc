/* The one way to recover from a failed step: do it once more.
 *
 * A CUDA call can fail once, for example when a resource is briefly short, whereas a kernel's fault
 * makes every later call fail too. A second try tells the two apart. It is for steps that are safe
 * to repeat and have no other route to fall back on, above all where other ranks would be left
 * waiting. A step that has a fallback takes that instead. */
#ifndef GPMPI_CUDA_RETRY_H
#define GPMPI_CUDA_RETRY_H

#include <stdbool.h>

#include "cuda/driver.h"

/* Whether a step that ended with `status` deserves its second try. If host memory ran out, this
 * first frees the idle parts of the pinned pool. */
bool gpmpi_retry_prepare(gpmpi_status status);

/* Evaluates `step`, an expression of type gpmpi_status, once or twice, and gives the last result.
 */
#define GPMPI_RETRY(step)                                                                          \
    __extension__({                                                                                \
        const gpmpi_status first_try = (step);                                                     \
        first_try > GPMPI_PENDING &&gpmpi_retry_prepare(first_try) ? (step) : first_try;           \
    })

/* cuStreamSynchronize. If that fails, this still waits for as long as the stream says that it is
 * busy, since the caller will free or reuse the memory that its work touches. */
gpmpi_status gpmpi_stream_synchronize(CUstream stream);

/* For cuEventQuery and cuStreamQuery: GPMPI_PENDING while the GPU is at work, else the outcome. */
static inline gpmpi_status gpmpi_query_status(CUresult result, const char *what)
{
    return result == CUDA_ERROR_NOT_READY ? GPMPI_PENDING : gpmpi_driver_check(result, what);
}

#endif
