/* The plan of the "probe", which runs on scratch memory as soon as an NCCL communicator has
 * started. It shows whether NCCL can connect at all, and over which network. */
#include "backend/nccl/plan.h"

#define SMALL_BYTES 256

static void add_sum(gpmpi_nccl_task *task, gpmpi_phase phase, gpmpi_piece data)
{
    gpmpi_plan_call(task, phase,
                    (gpmpi_nccl_call){.function = GPMPI_NCCL_ALLREDUCE,
                                      .sendbuf = gpmpi_piece_pointer(data),
                                      .recvbuf = gpmpi_piece_pointer(data),
                                      .bytes = data.bytes,
                                      .reduction = gpmpi_nccl_reduction(GPMPI_KERNEL_sum_u32)});
}

/* It is an allreduce, because that crosses between all hosts, and has the widest choice of
 * algorithms. NCCL_ALGO=Tree, for one, leaves a broadcast none.
 *
 * Nonblocking and persistent calls cannot fall back once they have started. For their sake the
 * probe also makes sends and receives, and a small call, for which NCCL has other connections. Each
 * has a phase, and so a group of calls, to itself. */
void gpmpi_plan_probe(gpmpi_nccl_task *task)
{
    const uint32_t own = task->map->gpu_group, count = task->map->gpu_count;
    const gpmpi_piece data = gpmpi_plan_scratch(task, GPMPI_NCCL_PROBE_BYTES);
    const gpmpi_piece first = gpmpi_piece_part(data, 0, SMALL_BYTES);
    const gpmpi_piece second = gpmpi_piece_part(data, SMALL_BYTES, SMALL_BYTES);
    add_sum(task, GPMPI_PHASE_EXCHANGE, data);
    if (!task->operands->comm->policy.nccl_nonblocking)
        return;
    gpmpi_plan_send(task, GPMPI_PHASE_COMBINE, first, (own + 1) % count);
    gpmpi_plan_receive(task, GPMPI_PHASE_COMBINE, second, (own + count - 1) % count);
    add_sum(task, GPMPI_PHASE_RETURN, first);
}
