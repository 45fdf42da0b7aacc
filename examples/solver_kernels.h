/* The solver's arithmetic, in plain C. Each step covers the points first, first + stride, ... of a
 * rank's rows, so a GPU thread and a host loop can both run it. */
#ifndef SOLVER_KERNELS_H
#define SOLVER_KERNELS_H

#include <stddef.h>

/* The operator is the five-point Laplacian plus SHIFT times the identity. */
#define SHIFT 0.25

/* One rank's part of the problem: `rows` rows of an n by n grid. The pointers are the device's. */
typedef struct slab {
    size_t n, rows, first_row;
    size_t iteration;
    double *profile;       /* n numbers that define the true solution */
    double *x, *r, *p, *q; /* solution, residual, direction, and the operator applied to it */
    double *send, *receive;
    double *rr, *pq; /* the dot products of each iteration, which start at zero */
} slab;

#ifdef __CUDACC__
#define STEP static __device__
#define ANYWHERE static __host__ __device__

STEP void accumulate(double *sum, double part)
{
    for (int distance = warpSize / 2; distance > 0; distance /= 2)
        part += __shfl_down_sync(~0U, part, distance);
    if (threadIdx.x % warpSize == 0)
        atomicAdd(sum, part);
}
#else
#define STEP static inline
#define ANYWHERE static inline

STEP void accumulate(double *sum, double part)
{
    *sum += part;
}
#endif

/* The true solution. It is zero off the grid, which includes index -1, since that wraps. */
ANYWHERE double truth(const double *profile, size_t n, size_t i, size_t j)
{
    return i < n && j < n ? profile[i] * profile[j] + profile[(i + 2 * j) % n] : 0;
}

/* Zero once the iteration has converged so far that the products underflow. */
STEP double ratio(double a, double b)
{
    return b > 1e-250 ? a / b : 0;
}

/* x = 0, and r = p = the right-hand side. */
STEP void step_start(slab s, size_t first, size_t stride)
{
    double part = 0;
    for (size_t k = first; k < s.rows * s.n; k += stride) {
        const size_t i = s.first_row + k / s.n, j = k % s.n;
        const double b = (4 + SHIFT) * truth(s.profile, s.n, i, j) -
                         truth(s.profile, s.n, i - 1, j) - truth(s.profile, s.n, i + 1, j) -
                         truth(s.profile, s.n, i, j - 1) - truth(s.profile, s.n, i, j + 1);
        s.x[k] = 0;
        s.r[k] = s.p[k] = b;
        part += b * b;
    }
    accumulate(&s.rr[0], part);
}

/* Lays p out column by column, so that each rank's columns are one block. */
STEP void step_transpose(slab s, size_t first, size_t stride)
{
    for (size_t k = first; k < s.rows * s.n; k += stride)
        s.send[k] = s.p[k % s.rows * s.n + k / s.rows];
}

/* The rank now has whole columns, in a block from each rank. Adds each point's two neighbours. */
STEP void step_columns(slab s, size_t first, size_t stride)
{
    const size_t block = s.rows * s.rows, jump = block - s.rows + 1;
    for (size_t k = first; k < s.rows * s.n; k += stride) {
        const size_t within = k % s.rows, i = k / block * s.rows + within;
        const double above = i > 0 ? s.receive[k - (within > 0 ? 1 : jump)] : 0;
        const double below = i + 1 < s.n ? s.receive[k + (within + 1 < s.rows ? 1 : jump)] : 0;
        s.send[k] = above + below;
    }
}

/* Completes q = A p with the neighbours in the row. */
STEP void step_rows(slab s, size_t first, size_t stride)
{
    double part = 0;
    for (size_t k = first; k < s.rows * s.n; k += stride) {
        const size_t j = k % s.n;
        const double left = j > 0 ? s.p[k - 1] : 0, right = j + 1 < s.n ? s.p[k + 1] : 0;
        s.q[k] = (4 + SHIFT) * s.p[k] - left - right - s.receive[j * s.rows + k / s.n];
        part += s.p[k] * s.q[k];
    }
    accumulate(&s.pq[s.iteration], part);
}

STEP void step_descend(slab s, size_t first, size_t stride)
{
    const double alpha = ratio(s.rr[s.iteration], s.pq[s.iteration]);
    double part = 0;
    for (size_t k = first; k < s.rows * s.n; k += stride) {
        s.x[k] += alpha * s.p[k];
        s.r[k] -= alpha * s.q[k];
        part += s.r[k] * s.r[k];
    }
    accumulate(&s.rr[s.iteration + 1], part);
}

STEP void step_turn(slab s, size_t first, size_t stride)
{
    const double beta = ratio(s.rr[s.iteration + 1], s.rr[s.iteration]);
    for (size_t k = first; k < s.rows * s.n; k += stride)
        s.p[k] = s.r[k] + beta * s.p[k];
}

/* Step NAME is the kernel solver_NAME. */
#define SOLVER_STEPS(X) X(start) X(transpose) X(columns) X(rows) X(descend) X(turn)

#endif
