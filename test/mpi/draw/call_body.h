/* Part of call.c, which includes it once for int counts and once for large ones. */

static int PASTE(call_, WIDTH)(const draw *d, const arguments *s, const arguments *r, MPI_Op op,
                               MPI_Request *request)
{
    const arguments *either = s->significant ? s : r;
    switch (d->id) {
    case BCAST:
        return IN_FORM(Bcast, bcast, PLAIN(either), d->root);
    case REDUCE:
        return IN_FORM(Reduce, reduce, REDUCTION, d->root);
    case ALLREDUCE:
        return IN_FORM(Allreduce, allreduce, REDUCTION);
    case GATHER:
        return IN_FORM(Gather, gather, PLAIN(s), PLAIN(r), d->root);
    case GATHERV:
        return IN_FORM(Gatherv, gatherv, PLAIN(s), V(r), d->root);
    case SCATTER:
        return IN_FORM(Scatter, scatter, PLAIN(s), PLAIN(r), d->root);
    case SCATTERV:
        return IN_FORM(Scatterv, scatterv, V(s), PLAIN(r), d->root);
    case ALLGATHER:
        return IN_FORM(Allgather, allgather, PLAIN(s), PLAIN(r));
    case ALLGATHERV:
        return IN_FORM(Allgatherv, allgatherv, PLAIN(s), V(r));
    case ALLTOALL:
        return IN_FORM(Alltoall, alltoall, PLAIN(s), PLAIN(r));
    case ALLTOALLV:
        return IN_FORM(Alltoallv, alltoallv, V(s), V(r));
    case ALLTOALLW:
        return IN_FORM(Alltoallw, alltoallw, W(s), W(r));
    case REDUCE_SCATTER:
        return IN_FORM(Reduce_scatter, reduce_scatter, s->buffer, r->buffer, COUNTS(either),
                       either->types[0], op);
    case REDUCE_SCATTER_BLOCK:
        return IN_FORM(Reduce_scatter_block, reduce_scatter_block, REDUCTION);
    case SCAN:
        return IN_FORM(Scan, scan, REDUCTION);
    case EXSCAN:
        return IN_FORM(Exscan, exscan, REDUCTION);
    case NEIGHBOR_ALLGATHER:
        return IN_FORM(Neighbor_allgather, neighbor_allgather, PLAIN(s), PLAIN(r));
    case NEIGHBOR_ALLGATHERV:
        return IN_FORM(Neighbor_allgatherv, neighbor_allgatherv, PLAIN(s), V(r));
    case NEIGHBOR_ALLTOALL:
        return IN_FORM(Neighbor_alltoall, neighbor_alltoall, PLAIN(s), PLAIN(r));
    case NEIGHBOR_ALLTOALLV:
        return IN_FORM(Neighbor_alltoallv, neighbor_alltoallv, V(s), V(r));
    case NEIGHBOR_ALLTOALLW:
        return IN_FORM(Neighbor_alltoallw, neighbor_alltoallw, NEIGHBOR_W(s), NEIGHBOR_W(r));
    default:
        return PASTE(MPI_Reduce_local, SUFFIX)(REDUCTION);
    }
}
