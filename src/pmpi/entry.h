/* How an MPI function is intercepted. */
#ifndef GPMPI_PMPI_ENTRY_H
#define GPMPI_PMPI_ENTRY_H

#include <stdbool.h>

#include <mpi.h>

#include "p2p/deferred.h"
#include "runtime/real.h"

/* Returns whether the code at `address` belongs to the MPI library, its components or gpmpi. The
 * library's language bindings do not count, since they call on the application's behalf. */
bool gpmpi_caller_is_library(const void *address);

/* Returns the MPI_ function `name` of a profiling tool that was loaded after gpmpi, or `otherwise`
 * if there is none. Such a tool calls the PMPI_ function, which is gpmpi's. */
void *gpmpi_tool_find(const char *name, void *otherwise);

/* The section of the code that calls tools. If a tool ends in a tail call, its PMPI_ call returns
 * there, and must not be taken for gpmpi's own. */
#define GPMPI_CALLS_TOOL __attribute__((section("gpmpi_calls_tool")))

/* Begins the definition of a function that serves both MPI_name and PMPI_name, which Fortran
 * bindings and profiling tools call. The library's calls to itself go straight back to it.
 *     GPMPI_ENTRY(Wait, (MPI_Request *request, MPI_Status *status), (request, status)) { ... }
 *
 * MPI_name is one jump, to that function or to a tool's. Its first call finds out which. PMPI_name
 * must not be inlined, since it reads its own return address. The function begins by flushing the
 * deferred posts (p2p/deferred.h). */
#define GPMPI_ENTRY(name, parameters, arguments) GPMPI_ENTRY_IN(MPI_, name, parameters, arguments)

/* The same for a function whose name has another prefix, such as MPIX_. The flush is out of line,
 * so that other calls need not save their arguments for it. */
#define GPMPI_ENTRY_IN(prefix, name, parameters, arguments)                                        \
    static int flushed_##name parameters;                                                          \
    __attribute__((cold, noinline)) static int flush_##name parameters                             \
    {                                                                                              \
        gpmpi_deferred_flush_all();                                                                \
        return flushed_##name arguments;                                                           \
    }                                                                                              \
    GPMPI_ENTRY_(prefix, name, parameters, arguments)                                              \
    {                                                                                              \
        return gpmpi_deferred_any() ? flush_##name arguments : flushed_##name arguments;           \
    }                                                                                              \
    static int flushed_##name parameters

/* The same without the flush. A call that may be deferred itself must flush unless it is. */
#define GPMPI_ENTRY_NO_FLUSH(name, parameters, arguments)                                          \
    GPMPI_ENTRY_(MPI_, name, parameters, arguments)

#define GPMPI_ENTRY_(prefix, name, parameters, arguments)                                          \
    static int serve_##name parameters;                                                            \
    static int bind_##name parameters;                                                             \
    static __typeof__(serve_##name) *_Atomic target_##name = bind_##name;                          \
    GPMPI_CALLS_TOOL int prefix##name parameters                                                   \
    {                                                                                              \
        return atomic_load_explicit(&target_##name, memory_order_relaxed) arguments;               \
    }                                                                                              \
    GPMPI_CALLS_TOOL static int bind_##name parameters                                             \
    {                                                                                              \
        __typeof__(serve_##name) *const bound_to = gpmpi_tool_find(#prefix #name, serve_##name);   \
        atomic_store_explicit(&target_##name, bound_to, memory_order_relaxed);                     \
        return bound_to arguments;                                                                 \
    }                                                                                              \
    __attribute__((noinline)) int P##prefix##name parameters                                       \
    {                                                                                              \
        if (gpmpi_caller_is_library(__builtin_return_address(0)))                                  \
            return GPMPI_REAL_IN(prefix, name) arguments;                                          \
        return serve_##name arguments;                                                             \
    }                                                                                              \
    static int serve_##name parameters

#endif
