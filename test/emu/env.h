/* Switches and messages, for all the stand-ins. */
#ifndef EMU_ENV_H
#define EMU_ENV_H

#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* A variable's text; NULL if it is unset or empty. */
const char *emu_env_text(const char *name);

/* A whole number with an optional K, M or G (powers of 1024). Anything else ends the process. */
uint64_t emu_env_number(const char *name, uint64_t fallback);

/* The rank that the MPI launcher gave this process, or -1. */
long emu_env_rank(void);

/* Whether EMU_FAIL_RANK lets failures be injected into this process. */
bool emu_env_is_victim(void);

/* One line on standard error. */
void emu_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The same, then abort: for what would be undefined behaviour on a real GPU. */
_Noreturn void emu_die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Zeroed memory; never NULL. */
void *emu_new(uint64_t bytes) __attribute__((returns_nonnull));

void emu_sleep(uint64_t nanoseconds);
uint64_t emu_now(void);

#pragma GCC visibility pop

#endif
