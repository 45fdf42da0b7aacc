#ifndef BENCH_TERMINAL_H
#define BENCH_TERMINAL_H

#include <stdbool.h>

/* Whether standard error ends up on a terminal. Launchers give every rank a pipe, so for a rank
 * this is asked of the launcher that it descends from. */
bool bench_terminal_watches(void);

#endif
