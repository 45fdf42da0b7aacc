/* An ordinary MPI and CUDA program: conjugate gradients for a screened Poisson equation on a square
 * grid. Each rank holds some rows. As in a spectral code, it gets whole columns by a transpose.
 * MPI_Bcast, MPI_Alltoall and MPI_Allreduce are given device memory.
 *
 *     mpiexec -n RANKS solver [SIZE [ITERATIONS]]
 *
 * The exit status is 0 if the answer is as near the true solution as theory promises. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <cuda.h>
#include <mpi.h>

#include "solver_kernels.h"

#define DEFAULT_SIZE 512
#define DEFAULT_ITERATIONS 60
#define MAX_SIZE 32768
#define MAX_ITERATIONS 1000000
#define THREADS 256
#define MAX_BLOCKS 1024

/* The compiled kernels. The path is from the top of the build tree. */
extern const char solver_fatbin[];
__asm__(".pushsection .rodata\n"
        ".balign 16\n"
        "solver_fatbin: .incbin \"examples/solver.fatbin\"\n"
        ".popsection\n");

static struct {
#define X(name) CUfunction name;
    SOLVER_STEPS(X)
#undef X
} kernels;

static _Noreturn void fail(const char *what, const char *why)
{
    fprintf(stderr, "solver: %s: %s\n", what, why);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    exit(EXIT_FAILURE);
}

static void check(CUresult result, const char *call)
{
    const char *name = NULL;
    if (result != CUDA_SUCCESS)
        fail(call, cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : "unknown error");
}

#define CHECK(call) check(call, #call)

/* The ranks of a host take its GPUs in turn. */
static void choose_gpu(void)
{
    MPI_Comm host;
    int place, gpus;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &place);
    MPI_Comm_free(&host);

    CUdevice device;
    CUcontext context;
    CHECK(cuInit(0));
    CHECK(cuDeviceGetCount(&gpus));
    CHECK(cuDeviceGet(&device, place % gpus));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
}

static void load_kernels(void)
{
    CUmodule module;
    CHECK(cuModuleLoadData(&module, solver_fatbin));
#define X(name) CHECK(cuModuleGetFunction(&kernels.name, module, "solver_" #name));
    SOLVER_STEPS(X)
#undef X
}

static double *host_zeros(size_t count)
{
    double *array = calloc(count, sizeof *array);
    if (!array)
        fail("calloc", "out of memory");
    return array;
}

static double *device_zeros(size_t count)
{
    CUdeviceptr address;
    CHECK(cuMemAlloc(&address, count * sizeof(double)));
    CHECK(cuMemsetD8(address, 0, count * sizeof(double)));
    return (double *)(uintptr_t)address;
}

static slab make_slab(size_t rows, size_t rank, size_t ranks, size_t iterations)
{
    slab s = {.n = rows * ranks, .rows = rows, .first_row = rows * rank};
    s.profile = device_zeros(s.n);
    s.x = device_zeros(rows * s.n);
    s.r = device_zeros(rows * s.n);
    s.p = device_zeros(rows * s.n);
    s.q = device_zeros(rows * s.n);
    s.send = device_zeros(rows * s.n);
    s.receive = device_zeros(rows * s.n);
    s.rr = device_zeros(iterations + 1);
    s.pq = device_zeros(iterations);
    return s;
}

static void free_slab(const slab *s)
{
    const double *arrays[] = {s->profile, s->x,       s->r,  s->p, s->q,
                              s->send,    s->receive, s->rr, s->pq};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        CHECK(cuMemFree((uintptr_t)arrays[i]));
}

static double *make_profile(size_t n)
{
    double *profile = host_zeros(n);
    for (size_t i = 0; i < n; i++)
        profile[i] = 1 + sin((double)(i * i));
    return profile;
}

static void launch(CUfunction kernel, slab s)
{
    const size_t needed = (s.rows * s.n + THREADS - 1) / THREADS;
    const unsigned blocks = needed < MAX_BLOCKS ? (unsigned)needed : MAX_BLOCKS;
    void *parameters[] = {&s};
    CHECK(cuLaunchKernel(kernel, blocks, 1, 1, THREADS, 1, 1, 0, NULL, parameters, NULL));
}

/* MPI knows nothing of streams, so a buffer must be ready before MPI is given it. */
static void finish_kernels(void)
{
    CHECK(cuStreamSynchronize(NULL));
}

static void sum_over_ranks(double *value)
{
    finish_kernels();
    MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void exchange(const slab *s)
{
    const int block = (int)(s->rows * s->rows);
    finish_kernels();
    MPI_Alltoall(s->send, block, MPI_DOUBLE, s->receive, block, MPI_DOUBLE, MPI_COMM_WORLD);
}

static void solve(slab s, size_t iterations)
{
    MPI_Bcast(s.profile, (int)s.n, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    launch(kernels.start, s);
    sum_over_ranks(&s.rr[0]);
    for (s.iteration = 0; s.iteration < iterations; s.iteration++) {
        launch(kernels.transpose, s);
        exchange(&s);
        launch(kernels.columns, s);
        exchange(&s);
        launch(kernels.rows, s);
        sum_over_ranks(&s.pq[s.iteration]);
        launch(kernels.descend, s);
        sum_over_ranks(&s.rr[s.iteration + 1]);
        launch(kernels.turn, s);
    }
    finish_kernels();
}

static double relative_error(const slab *s, const double *profile)
{
    const size_t points = s->rows * s->n;
    double *x = host_zeros(points);
    CHECK(cuMemcpyDtoH(x, (uintptr_t)s->x, points * sizeof *x));
    double squares[2] = {0, 0};
    for (size_t k = 0; k < points; k++) {
        const double wanted = truth(profile, s->n, s->first_row + k / s->n, k % s->n);
        squares[0] += (x[k] - wanted) * (x[k] - wanted);
        squares[1] += wanted * wanted;
    }
    free(x);
    MPI_Allreduce(MPI_IN_PLACE, squares, 2, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sqrt(squares[0] / squares[1]);
}

/* The classic bound for conjugate gradients, with eigenvalues from SHIFT to 8 + SHIFT, plus an
 * allowance for rounding. */
static double error_bound(size_t iterations)
{
    const double root = sqrt((8 + SHIFT) / SHIFT);
    return 2 * root * pow((root - 1) / (root + 1), (double)iterations) + 1e-12;
}

/* 0 if the argument is not a number from 1 to `most`. */
static size_t argument(int argc, char **argv, int index, size_t fallback, size_t most)
{
    if (index >= argc)
        return fallback;
    char *end;
    const size_t value = strtoul(argv[index], &end, 10);
    return *end || value > most ? 0 : value;
}

static int run(int rank, int ranks, size_t size, size_t iterations)
{
    choose_gpu();
    load_kernels();
    const size_t rows = (size + (size_t)ranks - 1) / (size_t)ranks;
    const slab s = make_slab(rows, (size_t)rank, (size_t)ranks, iterations);
    double *profile = make_profile(s.n);
    if (rank == 0)
        CHECK(cuMemcpyHtoD((uintptr_t)s.profile, profile, s.n * sizeof *profile));
    finish_kernels();

    MPI_Barrier(MPI_COMM_WORLD);
    const double began = MPI_Wtime();
    solve(s, iterations);
    MPI_Barrier(MPI_COMM_WORLD);
    const double seconds = MPI_Wtime() - began;

    const double error = relative_error(&s, profile), bound = error_bound(iterations);
    if (rank == 0)
        printf("solver: %zu x %zu grid, %d ranks, %zu iterations in %.4f s\n"
               "solver: error %.1e, bound %.1e: %s\n",
               s.n, s.n, ranks, iterations, seconds, error, bound,
               error <= bound ? "correct" : "WRONG");
    free(profile);
    free_slab(&s);
    return error <= bound ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    int rank, ranks, status = 2;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const size_t size = argument(argc, argv, 1, DEFAULT_SIZE, MAX_SIZE);
    const size_t iterations = argument(argc, argv, 2, DEFAULT_ITERATIONS, MAX_ITERATIONS);
    if (size && iterations && argc <= 3)
        status = run(rank, ranks, size, iterations);
    else if (rank == 0)
        fprintf(
            stderr,
            "usage: solver [SIZE [ITERATIONS]]\n"
            "  SIZE        the grid's side, 1 to %d (%d), rounded up to a multiple of the ranks\n"
            "  ITERATIONS  1 to %d (%d)\n",
            MAX_SIZE, DEFAULT_SIZE, MAX_ITERATIONS, DEFAULT_ITERATIONS);
    MPI_Finalize();
    return status;
}
