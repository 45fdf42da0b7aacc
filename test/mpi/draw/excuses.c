/* Calls that an MPI library gets wrong by itself: `property --plain --no-excuses` shows them. Only
 * the routes that hand the call to that library are excused. All ranks give the same answer. */
#include "draw.h"

static bool is_mixed(const draw *d)
{
    const element *e = d->unit.parts[0];
    return d->unit.count > 1 ||
           (e->group == PAIR && e->first.size != e->second.size && !(d->coll->traits & REDUCES));
}

static bool exchanges_with_neighbours(const draw *d)
{
    return (d->coll->traits & NEIGHBOURLY) && d->coll->send != ONE_BLOCK;
}

static mpi_fault in_any_mpich(const draw *d)
{
    size_t bytes = (size_t)d->granules * (size_t)d->granule * d->unit.size;
    /* Inside these it derives types of its own. */
    if ((d->id == GATHER || d->id == ALLTOALL || (d->id == ALLGATHER && mpi_is_mpich_from(4, 1))) &&
        mpi_cannot_derive(d->unit.parts[0]))
        return MPI_BREAKS;
    /* Its ring cuts blocks into pieces by each rank's own type, so ranks whose types differ cut
     * them differently. Before version 5, staging hides that, since host copies are packed. */
    if (d->id == ALLGATHERV && d->derived &&
        (mpi_is_mpich_from(5, 0) ||
         (bytes > 32 * KIB && (test_plain || test_library() >= LIBRARY_AWARE))))
        return MPI_BREAKS;
    /* It gets the size of a temporary buffer wrong. */
    if ((d->coll->traits & REDUCES) && d->coll->send == IN_A_ROW && d->op == OP_USER_COMPOSE &&
        d->derived)
        return MPI_BREAKS;
    /* It cannot unpack a struct of several types from a message that comes in pieces. */
    if (is_mixed(d) && bytes * (size_t)d->on->size > 8000 && (mpi_is("MPICH 4") || d->id == GATHER))
        return MPI_BREAKS;
    if (!mpi_is("MPICH 4"))
        return MPI_IS_RIGHT;
    /* From 4.1, it matches the repeated edges of a graph in the wrong order. */
    if (exchanges_with_neighbours(d) && d->on->repeats && mpi_is_mpich_from(4, 1))
        return MPI_BREAKS;
    /* Its persistent requests for these give stale data, and free their types twice. */
    if (d->form == FORM_PERSISTENT && (d->id == GATHER || d->id == SCATTER || d->id == ALLGATHER))
        return MPI_BREAKS;
    return MPI_IS_RIGHT;
}

static mpi_fault in_mpich_4_0(const draw *d)
{
    size_t bytes = (size_t)d->granules * (size_t)d->granule * d->unit.size;
    /* It reads from MPI_IN_PLACE as if that were an address. */
    if (d->id == REDUCE && d->in_place && d->root != 0 && bytes > 2048)
        return MPI_BREAKS;
    /* With one rank, it ignores the displacement. */
    if (d->id == ALLGATHERV && d->on->size == 1)
        return MPI_BREAKS;
    /* It matches several edges between two ranks in the wrong order. */
    bool parallel_edges = exchanges_with_neighbours(d) && (d->on->wraps || d->on->repeats);
    if (parallel_edges && d->id != NEIGHBOR_ALLTOALL)
        return MPI_BREAKS;
    /* It takes a rank to have as many sources as destinations. */
    if (d->id == NEIGHBOR_ALLTOALLW && d->on->directed)
        return MPI_BREAKS;
    /* It gets the size of a temporary buffer wrong. */
    if (d->id == ALLTOALLW && d->in_place && d->form != FORM_BLOCKING)
        return MPI_BREAKS;
    return parallel_edges ? MPI_IS_WRONG : MPI_IS_RIGHT;
}

/* One of its algorithms takes a rank's send count and receive count to be equal. They can differ
 * only if derived types are drawn. */
static mpi_fault in_intel_mpi(const draw *d)
{
    return d->id == ALLGATHER && d->form == FORM_BLOCKING && !d->in_place && d->on->size > 1 &&
                   d->derived
               ? MPI_BREAKS
               : MPI_IS_RIGHT;
}

static mpi_fault in_open_mpi(const draw *d)
{
    /* Ranks whose types differ in size choose different algorithms. */
    if (d->id == ALLGATHERV && d->derived)
        return MPI_BREAKS;
    /* With one rank, it scales displacements that are in bytes. */
    if (d->id == ALLTOALLW && d->on->size == 1)
        return MPI_BREAKS;
    /* After one of these in which a rank has nothing, a later call hangs. */
    if ((d->id == ALLTOALLV || d->id == ALLTOALLW) && d->in_place && d->form != FORM_BLOCKING)
        return MPI_BREAKS;
    /* Version 4 reads as many types as the communicator has neighbours, past the arrays' ends. */
    if (d->id == ALLTOALLW && d->on->has_topology && d->form != FORM_BLOCKING &&
        mpi_is("Open MPI 4"))
        return MPI_BREAKS;
    /* It can truncate messages or hang where a rank has only sources, or only destinations. */
    if ((d->id == NEIGHBOR_ALLTOALL || d->id == NEIGHBOR_ALLGATHER) && d->on->directed)
        return MPI_BREAKS;
    /* It matches two edges between the same ranks in the wrong order. */
    if (exchanges_with_neighbours(d) && d->on->wraps && d->form != FORM_BLOCKING)
        return MPI_BREAKS;
    /* Its binomial tree gives wrong bytes with some derived types. */
    if (d->id == GATHER && d->form == FORM_BLOCKING && d->derived && d->on->size >= 4)
        return MPI_IS_WRONG;
    return MPI_IS_RIGHT;
}

/* plan.c draws around two more. */
static mpi_fault in_ucc(const draw *d)
{
    /* It can hang if the ranks' displacements differ. */
    if (d->id == ALLGATHERV)
        return MPI_BREAKS;
    /* The request of a call with no data never completes. */
    if (d->granules == 0 && d->form != FORM_BLOCKING)
        return MPI_BREAKS;
    /* One of these with a large buffer has corrupted the heap. */
    if (d->id == REDUCE && d->derived && d->form != FORM_BLOCKING)
        return MPI_BREAKS;
    return d->id == GATHER && d->derived && d->on->size >= 4 ? MPI_IS_WRONG : MPI_IS_RIGHT;
}

mpi_fault mpi_fault_in_draw(const draw *d)
{
    mpi_fault in_op = MPI_IS_RIGHT, in_call = MPI_IS_RIGHT;
    if (d->coll->traits & REDUCES)
        in_op = mpi_fault_in_reduction(d->unit.parts[0], d->op);
    if (mpi_is("MPICH"))
        in_call = in_any_mpich(d);
    if (mpi_is("MPICH 4.0") && in_call == MPI_IS_RIGHT)
        in_call = in_mpich_4_0(d);
    if (mpi_is(INTEL_MPI) && in_call == MPI_IS_RIGHT)
        in_call = in_intel_mpi(d);
    if (mpi_is("Open MPI"))
        in_call = in_open_mpi(d);
    if (mpi_is("Open MPI") && test_uses_ucc() && in_call == MPI_IS_RIGHT)
        in_call = in_ucc(d);
    return in_op > in_call ? in_op : in_call;
}
