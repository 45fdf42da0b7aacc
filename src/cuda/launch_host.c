/* Runs the kernels' code on the host. This is the last resort of a nonblocking call, which cannot
 * be handed back to the MPI library once it has started. */
#include "cuda/kernel_body.h"
#include "cuda/launch.h"

void gpmpi_launch_on_host(gpmpi_kernel kernel, const gpmpi_batch *batch)
{
    for (uint32_t tile = 0; tile < batch->tiles; tile++)
        gpmpi_kernel_tile(kernel, batch, false, tile, 0, GPMPI_THREADS);
}
