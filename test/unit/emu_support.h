/* Shared by the tests of the stand-ins. Each test runs in a process of its own. */
#ifndef TEST_UNIT_EMU_SUPPORT_H
#define TEST_UNIT_EMU_SUPPORT_H

#include <stdint.h>

#include <check.h>
#include <cuda.h>

#include "../emu/emu.h"

#define GIVES(result, call) ck_assert_int_eq((intmax_t)(call), (intmax_t)(result))
#define FAILS(error, call) GIVES(CUDA_ERROR_##error, call)
#define OK(call) GIVES(0, call)

#define MIB ((size_t)1 << 20)

/* Starts CUDA, and makes the device's primary context current. */
CUcontext use_device(int device);

CUdeviceptr filled(size_t words, uint32_t value);
uint32_t word_at(CUdeviceptr address);
CUstream new_stream(unsigned flags);
CUresult launch_fill(CUstream stream, CUdeviceptr address, uint64_t words, uint32_t value);

/* Holds a stream until release_stream, so that tests of order need no clock. */
void hold_stream(CUstream stream);
void release_stream(void);

/* Forks, and returns the rank; the caller is rank 0. Call it before CUDA starts. */
int fork_ranks(int ranks);
void meet(void);

/* A page that all ranks share. */
void *mailbox(void);

/* Ends the other ranks. Rank 0 returns once they have passed. */
void join_ranks(void);

int run_cases(const char *name, TCase *cases);

#endif
