! It names only the Fortran bindings' symbols, none of which gpmpi defines.
program plain
    use mpi_f08
    implicit none
    integer :: total, ranks

    call MPI_Init()
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)
    call MPI_Allreduce(1, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
    call MPI_Finalize()
    if (total /= ranks) error stop "wrong sum"
end program
