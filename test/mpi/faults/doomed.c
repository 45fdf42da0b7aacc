/* The start and the end of a job in which a rank dies. */
#include "faults.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SKIPPED = 77,
    KEEPER_SECONDS = 60
};

/* Launchers end a job when a rank dies, and each has its own way to be told not to. So the process
 * that the launcher knows stays behind, and its child is the rank. */
void hide_from_launcher(void)
{
    int status = 0;
    const pid_t rank = fork();
    if (rank == 0)
        return;
    if (rank < 0 || waitpid(rank, &status, 0) != rank)
        _exit(EXIT_FAILURE);
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
        sleep(KEEPER_SECONDS);
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
}

/* A client that is killed can take the MPS server, and every other client, with it. */
void skip_job_under_mps(void)
{
    if (!test_under_mps())
        return;
    puts("SKIP killing a client is not safe under MPS");
    MPI_Finalize();
    exit(SKIPPED);
}

int abort_job(void)
{
    fflush(stdout);
    sleep_ms(200); /* launchers drop output once the job is aborted */
    return MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}
