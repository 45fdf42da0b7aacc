/* Rank 1 dies while it holds a lock of a device window. Each call of rank 0 that would wait for it
 * must fail. The job cannot finalise, so it prints its verdict and aborts. */
#include "rma.h"

#include <signal.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    MPI_Group victim, all;
    hide_from_launcher();
    test_start(argc, argv, 0);
    skip_job_under_mps();
    const test_window window = window_new(CREATED, MEM_DEVICE, SMALL, 1);
    note_errors_of(window.win);
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &(int){1}, &victim);
    if (test_rank == 1)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.win);
    meet();
    if (test_rank == 1) {
        progress_for_ms(50);
        raise(SIGKILL);
    }
    log_begin();
    expect_class(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window.win), MPI_ERR_OTHER);
    expect_class(MPI_Win_lock_all(0, window.win), MPI_ERR_OTHER);
    expect_class(MPI_Win_fence(0, window.win), MPI_ERR_OTHER);
    MPI_Win_post(victim, 0, window.win);
    expect_class(MPI_Win_wait(window.win), MPI_ERR_OTHER);
    MPI_Win_start(victim, 0, window.win);
    expect_class(MPI_Win_complete(window.win), MPI_ERR_OTHER);
    expect_text(log_end(), "rank 1 of the window has died");
    if (!test_failed())
        printf("rank %d got an error that gives the cause\n", test_rank);
    return abort_job();
}
