/* The inside of the stand-in for a CUDA-aware MPI library. Each entry point replaces its device
 * pointers by the addresses at which the driver stand-in keeps those bytes, and calls the real
 * library. So no byte is copied, requests need no tracking, and the CPU still faults on a device
 * pointer. */
#ifndef EMU_AWARE_MPI_AWARE_H
#define EMU_AWARE_MPI_AWARE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <mpi.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

#pragma GCC visibility push(hidden)

/* Open MPI 5 has persistent collectives and MPI_Isendrecv, but reports MPI 3.1. */
#if MPI_VERSION >= 4 || (defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION >= 5)
#define AWARE_HAVE_MPI4_CALLS 1
#else
#define AWARE_HAVE_MPI4_CALLS 0
#endif

/* The kinds of memory in a call, as a bit set. */
enum {
    AWARE_HOST = 1,
    AWARE_DEVICE = 2, /* managed memory too */
};

typedef struct aware_call {
    const char *name;
    bool returns_early; /* nonblocking or persistent */
    bool reduces;
    unsigned kinds;       /* of the buffers that aware_reach has seen */
    unsigned empty_kinds; /* of those among them that have no bytes on this rank */
    uint64_t null_peers;  /* a bit for each block whose neighbour is MPI_PROC_NULL */
} aware_call;

/* An array of int, MPI_Count or MPI_Aint. */
typedef struct aware_numbers {
    const void *first;
    size_t width;
} aware_numbers;

#define AWARE_NUMBERS(array)                                                                       \
    {                                                                                              \
        array, sizeof *(array)                                                                     \
    }

/* The `blocks` blocks of a buffer. Where an array is absent, the single value serves them all. */
typedef struct aware_layout {
    int blocks;
    MPI_Count count;
    MPI_Datatype type;
    aware_numbers counts;
    aware_numbers displs; /* in extents of `type`, or in bytes if there are `types` */
    const MPI_Datatype *types;
} aware_layout;

/* library.c */

typedef enum aware_mode {
    AWARE_WORKS,
    AWARE_UCC,
    AWARE_LIES,
} aware_mode;

aware_mode aware_get_mode(void);

/* The next library's function of that name, remembered in `known`. */
void *aware_find_real(void *_Atomic *known, const char *name);

/* Call it once all buffers have been reached. It counts a call on device memory, and ends the
 * process if a real library would crash in it. */
void aware_admit(const aware_call *call);

/* buffer.c: the pointer to give to the real library for `buffer`. Adds to call->kinds. */
void *aware_reach(aware_call *call, const void *buffer, const aware_layout *layout);

/* ucc.c: collective. In that mode, ends the process if the ranks' kinds of memory differ. */
void aware_compare_kinds(const aware_call *call, MPI_Comm comm);

#pragma GCC visibility pop

/* AWARE_REAL(Send)(...) calls the real library's PMPI_Send. */
#define AWARE_REAL(name) AWARE_REAL_IN(MPI_, name)
#define AWARE_REAL_IN(prefix, name)                                                                \
    __extension__({                                                                                \
        static void *_Atomic known;                                                                \
        (__typeof__(P##prefix##name) *)aware_find_real(&known, "P" #prefix #name);                 \
    })

/* Begins the definition of PMPI_name, which gpmpi calls, and of MPI_name, for jobs without it. */
#define AWARE_ENTRY(name, ...) AWARE_ENTRY_IN(MPI_, name, __VA_ARGS__)
#define AWARE_ENTRY_IN(prefix, name, ...)                                                          \
    int prefix##name(__VA_ARGS__) __attribute__((alias("P" #prefix #name)));                       \
    int P##prefix##name(__VA_ARGS__)

#endif
