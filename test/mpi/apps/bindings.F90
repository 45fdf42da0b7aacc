! Device buffers through the Fortran binding that BINDING_mpif, BINDING_mpi or BINDING_f08 names.

#ifdef BINDING_f08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif
#define EXPECT(buffer, first, step) call fortran_expect(buffer, first, step, __LINE__)
#define EXPECT_CALLS(calls, route) call fortran_expect_calls(calls, route//c_null_char, __LINE__)
#define EXPECT_MESSAGES(calls) call fortran_expect_messages(calls, __LINE__)

program bindings
    use, intrinsic :: iso_c_binding
#if defined(BINDING_f08)
    use mpi_f08
#elif defined(BINDING_mpi)
    use mpi
#endif
    implicit none
#ifdef BINDING_mpif
    include 'mpif.h'
#endif

    interface
        subroutine fortran_allocate(count, first, second) bind(c)
            import
            integer(c_int), value :: count
            type(c_ptr) :: first, second
        end subroutine
        subroutine fortran_put(buffer, first, step) bind(c)
            import
            integer(c_int), value :: buffer, first, step
        end subroutine
        subroutine fortran_expect(buffer, first, step, line) bind(c)
            import
            integer(c_int), value :: buffer, first, step, line
        end subroutine
        subroutine fortran_expect_calls(calls, route, line) bind(c)
            import
            integer(c_int), value :: calls, line
            character(kind=c_char) :: route(*)
        end subroutine
        subroutine fortran_expect_messages(calls, line) bind(c)
            import
            integer(c_int), value :: calls, line
        end subroutine
        subroutine fortran_exit() bind(c)
        end subroutine
    end interface

    integer, parameter :: n = 24000
    ! Buffers 1 and 2. Were they not contiguous, the compiler might copy them on the host.
    integer, pointer, contiguous :: a(:), b(:)
    type(c_ptr) :: first, second
    integer :: rank, ranks, left, right, total, ierror
    HANDLE(MPI_Comm) :: comm

    call MPI_Init(ierror)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)
    left = modulo(rank - 1, ranks)
    right = modulo(rank + 1, ranks)
    total = ranks * (ranks - 1) / 2
    call fortran_allocate(n, first, second)
    call c_f_pointer(first, a, [n])
    call c_f_pointer(second, b, [n])

    call MPI_Comm_dup(MPI_COMM_WORLD, comm, ierror)
    call blocking()
    call nonblocking()
    call point_to_point()
    call MPI_Comm_free(comm, ierror)
    call MPI_Finalize(ierror)
    call fortran_exit()

contains

    subroutine blocking()
        integer :: host(1)

        ! A first broadcast is `direct` only if gpmpi saw MPI_Comm_dup.
        call fortran_put(1, rank + 5, 2)
        call MPI_Bcast(a, n, MPI_INTEGER, 0, comm, ierror)
        EXPECT_CALLS(1, 'direct/shared-gpu')
        EXPECT(1, 5, 2)

        call fortran_put(1, rank, 1)
        call MPI_Allreduce(a, b, n, MPI_INTEGER, MPI_SUM, comm, ierror)
        EXPECT_CALLS(1, 'direct/shared-gpu')
        EXPECT(2, total, ranks)

        call MPI_Allreduce(MPI_IN_PLACE, a, n, MPI_INTEGER, MPI_MAX, comm, ierror)
        EXPECT_CALLS(1, 'direct/shared-gpu')
        EXPECT(1, ranks - 1, 1)

        call fortran_put(1, rank * (n / ranks), 1)
        call MPI_Allgather(a, n / ranks, MPI_INTEGER, b, n / ranks, MPI_INTEGER, comm, ierror)
        EXPECT_CALLS(1, 'direct/shared-gpu')
        EXPECT(2, 0, 1)

        host = rank
        call MPI_Allreduce(MPI_IN_PLACE, host, 1, MPI_INTEGER, MPI_SUM, comm, ierror)
        EXPECT_CALLS(1, 'host/host-memory')
        if (host(1) /= total) error stop 'the sum on the host is wrong'
    end subroutine

    subroutine nonblocking()
        HANDLE(MPI_Request) :: request
        logical :: done

        call fortran_put(1, rank + 1, 1)
        call MPI_Iallreduce(a, b, n, MPI_INTEGER, MPI_SUM, comm, request, ierror)
        call MPI_Wait(request, MPI_STATUS_IGNORE, ierror)
        EXPECT_CALLS(1, 'direct/shared-gpu')
        EXPECT(2, total + ranks, ranks)
        if (request /= MPI_REQUEST_NULL) error stop 'MPI_Wait kept the request'

        call MPI_Iallreduce(MPI_IN_PLACE, a, n, MPI_INTEGER, MPI_MIN, comm, request, ierror)
        done = .false.
        do while (.not. done)
            call MPI_Test(request, done, MPI_STATUS_IGNORE, ierror)
        end do
        EXPECT_CALLS(1, 'direct/shared-gpu')
        EXPECT(1, 1, 1)
    end subroutine

    subroutine point_to_point()
        HANDLE(MPI_Request) :: requests(2)

        call fortran_put(1, rank, 3)
        call MPI_Irecv(b, n, MPI_INTEGER, left, 0, comm, requests(1), ierror)
        call MPI_Isend(a, n, MPI_INTEGER, right, 0, comm, requests(2), ierror)
        call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierror)
        EXPECT_MESSAGES(2)
        EXPECT(2, left, 3)

        call MPI_Sendrecv_replace(a, n, MPI_INTEGER, left, 1, right, 1, comm, &
                                  MPI_STATUS_IGNORE, ierror)
        EXPECT_CALLS(1, 'direct/buffered')
        EXPECT(1, right, 3)

        call fortran_put(1, rank, 4)
        if (rank == 0) call MPI_Send(a, n, MPI_INTEGER, right, 2, comm, ierror)
        call MPI_Recv(b, n, MPI_INTEGER, left, 2, comm, MPI_STATUS_IGNORE, ierror)
        if (rank /= 0) call MPI_Send(a, n, MPI_INTEGER, right, 2, comm, ierror)
        EXPECT_MESSAGES(2)
        EXPECT(2, left, 4)
    end subroutine

end program
