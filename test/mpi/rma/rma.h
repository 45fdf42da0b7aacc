/* What the tests of one-sided calls share (window.c). */
#ifndef TEST_RMA_H
#define TEST_RMA_H

#include "../messages/messages.h"

typedef enum flavor {
    CREATED,
    ALLOCATED, /* always host memory */
    DYNAMIC,
    FLAVORS
} flavor;

/* A window of MPI_COMM_WORLD. */
typedef struct test_window {
    MPI_Win win;
    flavor flavor;
    test_buffer memory; /* it has no guards if the window is ALLOCATED */
    struct window_part {
        mem_kind kind;
        int unit;
        MPI_Aint start; /* the displacement of its first byte */
        test_gpu gpu;
    } part[MAX_RANKS];
} test_window;

/* Collective. Each rank gives its own kind and displacement unit. The memory starts as zeros. */
test_window window_new(flavor how, mem_kind kind, size_t bytes, int unit);
void window_free(test_window *window);

/* As buffer_expect_ints, for the first `count` int32_t of a window of any flavor. */
void window_expect_ints(const test_window *window, size_t count, int32_t first, int32_t step);

/* Whether the CPU cannot access such memory, so that gpmpi must serve it in a window. */
bool needs_gpu(mem_kind kind);

MPI_Aint displacement_of(const test_window *window, int target, size_t byte);

/* The number of calls that gpmpi has counted in this process. */
uint64_t counted_calls(void);

/* Checks the route of this thread's last one-sided operation, of which a buffer of the origin's was
 * device memory. */
void expect_access_route(const test_window *window, int target);

#endif
