#include "core/shortcut.h"

#include "core/gate.h"
#include "core/op.h"
#include "core/request.h"
#include "core/runtime.h"
#include "cuda/driver.h"
#include "cuda/pointer.h"
#include "select/select.h"
#include "util/arith.h"

/* A buffer that does not count on this rank is looked at too, which at worst costs the shortcut. */
static bool on_host(const void *send, const void *receive)
{
    return !gpmpi_driver_started() || (!gpmpi_pointer_may_be_device(gpmpi_address(receive)) &&
                                       (send == receive || send == MPI_IN_PLACE ||
                                        !gpmpi_pointer_may_be_device(gpmpi_address(send))));
}

bool gpmpi_shortcut_begin(gpmpi_shortcut *shortcut, MPI_Comm handle, const void *send,
                          const void *receive, int64_t count, MPI_Datatype type)
{
    gpmpi_comm *comm = gpmpi_runtime_active() ? gpmpi_comm_recent(handle) : NULL;
    if (!comm || comm->gate.calls >= comm->gate.horizon ||
        comm->policy.backend != GPMPI_BACKEND_HOST || comm->policy.rule_count > 0)
        return false;
    const gpmpi_layout *layout = gpmpi_layout_predefined(type);
    if (!layout || gpmpi_op_on_halves(layout) || (uint64_t)count >= GPMPI_LARGE_BYTES ||
        (uint64_t)count * layout->size >= GPMPI_LARGE_BYTES || !on_host(send, receive))
        return false;
    shortcut->span = gpmpi_report_begin(shortcut->span.kind, GPMPI_BLOCKING);
    shortcut->comm = comm;
    shortcut->bytes = (uint64_t)count * layout->size;
    return gpmpi_gate_skip(&comm->gate);
}

int gpmpi_shortcut_end(const gpmpi_shortcut *shortcut, int code)
{
    if (code != MPI_SUCCESS)
        gpmpi_gate_undo(shortcut->comm, code);
    gpmpi_report_end(&shortcut->span, (gpmpi_route){GPMPI_BACKEND_HOST, GPMPI_WHY_HOST_MEMORY},
                     shortcut->bytes);
    gpmpi_request_reap();
    return code;
}
