/* What the stand-ins offer beyond the driver and NCCL. A test that also runs on a real GPU finds
 * these with dlsym, and knows from their absence that the driver is real. */
#ifndef EMU_EMU_H
#define EMU_EMU_H

#include <stddef.h>

#pragma GCC visibility push(default)

/* libcuda.so.1. All counts are of this process. */
long emu_init_called(void);
long emu_contexts_created(void); /* a primary context counts each time it becomes active */
long emu_live_contexts(void);
long emu_live_allocations(void);   /* device, pool and managed allocations, and VMM mappings */
long emu_live_pinned(void);        /* cuMemHostAlloc */
long emu_live_registrations(void); /* cuMemHostRegister */
long emu_live_mappings(void);      /* of other processes' allocations and chunks */
long emu_live_imported_pools(void);
long emu_live_reservations(void);
long emu_live_streams(void); /* created ones, not the default streams */
long emu_live_events(void);
long emu_live_modules(void);
long emu_live_graphs(void); /* executable ones too */
long emu_kernels_launched(void);
long emu_calls(const char *function);   /* a name or shell pattern, without version suffix */
long emu_calls_in_host_functions(void); /* all were refused; pointer queries do not count */

/* The bytes of the heap that the stand-in's own records of handles and graphs take. A handle's
 * record is never freed, so that a use of the dead handle can be reported. */
long emu_record_bytes(void);

/* The bytes that finished kernels, copies and fills have read from, and written to, the memory of
 * another GPU than the one that ran them. */
long emu_link_bytes_read(void);
long emu_link_bytes_written(void);

/* Replaces EMU_FAIL and restarts its count; NULL or "" turns it off. */
void emu_fail_set(const char *text);

/* How many failures EMU_FAIL and EMU_FAULT_KERNEL have injected. */
long emu_failures_injected(void);

/* libnccl.so.2 */
long emu_nccl_comms_created(void);
long emu_nccl_live_comms(void);
long emu_nccl_thread_launches(void); /* that the calling thread has made itself */
long emu_nccl_thread_waits(void);    /* its calls that have waited for peers to connect */

/* aware_mpi.so: the calls of `function`, such as "MPI_Isend", that got device or managed memory;
 * NULL counts those of all functions. A persistent request counts once, when it is made. */
long emu_aware_mpi_calls(const char *function);

#pragma GCC visibility pop

#endif
