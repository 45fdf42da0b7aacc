/* Host versions of the example's kernels, compiled from the kernels' own code. */
#include "host_kernel.h"

#include "../../../examples/solver_kernels.h"

static void translate(double **array, size_t count)
{
    *array = emu_at((uintptr_t)*array, count * sizeof **array, EMU_READ_WRITE);
}

static void run(const emu_launch *launch, void (*step)(slab, size_t, size_t))
{
    slab s = EMU_PARAMETER(launch, 0, slab);
    if (s.rows == 0 || s.n == 0)
        emu_die("%s was launched on an empty grid", launch->kernel->name);
    double **grids[] = {&s.x, &s.r, &s.p, &s.q, &s.send, &s.receive};
    for (size_t i = 0; i < sizeof grids / sizeof *grids; i++)
        translate(grids[i], s.rows * s.n);
    translate(&s.profile, s.n);
    translate(&s.rr, s.iteration + 2);
    translate(&s.pq, s.iteration + 1);
    step(s, 0, 1);
}

#define X(name)                                                                                    \
    static void run_##name(const emu_launch *launch)                                               \
    {                                                                                              \
        run(launch, step_##name);                                                                  \
    }
SOLVER_STEPS(X)
#undef X

#define X(name) {"solver_" #name, run_##name, {sizeof(slab)}, 0},
const emu_host_kernel emu_solver_host_kernels[] = {SOLVER_STEPS(X){0}};
