/* A preload that makes MPI wrong on host floats, in the way that SPOIL names. gpmpi-bench must
 * notice each. Only the last rank is affected, except by "short", which suits any memory. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include <mpi.h>

static bool is_chosen(const char *way)
{
    const char *chosen = getenv("SPOIL");
    return chosen != NULL && strcmp(chosen, way) == 0;
}

static bool spoils(const char *way, MPI_Comm comm)
{
    int rank = 0, ranks = 0;
    PMPI_Comm_rank(comm, &rank);
    PMPI_Comm_size(comm, &ranks);
    return is_chosen(way) && rank == ranks - 1;
}

int MPI_Bcast(void *buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm)
{
    return PMPI_Bcast(buffer, is_chosen("short") ? count - 1 : count, datatype, root, comm);
}

int MPI_Allreduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                  MPI_Comm comm)
{
    static int calls;
    float *unused = malloc((size_t)count * sizeof *unused);
    /* The first call leaves the right result, so only poison shows that later ones write none. */
    const bool idle = spoils("idle", comm) && calls++ > 0;
    static float *first_input;
    if (spoils("stale", comm)) {
        const size_t bytes = (size_t)count * sizeof *first_input;
        sendbuf = first_input = first_input ? first_input : memcpy(malloc(bytes), sendbuf, bytes);
    }
    const int error = PMPI_Allreduce(sendbuf, idle ? unused : recvbuf, count, datatype, op, comm);
    if (spoils("last-element", comm))
        ((float *)recvbuf)[count - 1] += 1;
    free(unused);
    return error;
}

int MPI_Alltoall(const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf,
                 int recvcount, MPI_Datatype recvtype, MPI_Comm comm)
{
    const int error =
        PMPI_Alltoall(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm);
    if (spoils("wrong-block", comm))
        memcpy(recvbuf, (float *)recvbuf + recvcount, (size_t)recvcount * sizeof(float));
    return error;
}

int MPI_Irecv(void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    /* The halo's last face lands on the one before it. */
    static void *previous;
    void *to = spoils("lost-face", comm) && tag == 6 ? previous : buf;
    previous = buf;
    return PMPI_Irecv(to, count, datatype, source, tag, comm, request);
}
