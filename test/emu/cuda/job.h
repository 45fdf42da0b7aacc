/* The GPUs' physical memory, shared by the processes of a job. It lies in one unnamed file, so
 * that nothing is left behind however the processes end. */
#ifndef EMU_CUDA_JOB_H
#define EMU_CUDA_JOB_H

#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* A physical allocation. It lives as long as any process holds it. */
typedef struct emu_block {
    uint64_t offset; /* in the file; never used twice in a job, and never 0 */
    uint32_t index;
} emu_block;

/* rendezvous.c: the descriptor of the job's file. `prepare` is called on a new one. */
int emu_rendezvous(void (*prepare)(int file));

void emu_job_join(void);
int emu_job_file(void);

/* A number that tells this job from others. */
uint64_t emu_job_id(void);

/* A new block, held once; false if `gpu` has no room. */
bool emu_job_allocate(int gpu, uint64_t bytes, emu_block *block);

/* Holds a block once more. For importers, false once its owner has withdrawn it. */
void emu_job_hold(emu_block block);
bool emu_job_import(emu_block block);
void emu_job_withdraw(emu_block block);
void emu_job_release(emu_block block);

uint64_t emu_job_free_bytes(int gpu);

#pragma GCC visibility pop

#endif
