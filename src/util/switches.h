/* Some applications do not ask MPI whether it takes device memory, and read an environment variable
 * instead. gpmpi-run sets these "switches". A few of them are also an MPI library's own, and mean
 * something else to it, so gpmpi turns those off while the library reads its settings. */
#ifndef GPMPI_UTIL_SWITCHES_H
#define GPMPI_UTIL_SWITCHES_H

/* Sets each switch that the user has not, by calling `set`. */
void gpmpi_switches_set(void (*set)(const char *name, const char *value));

/* Call these before and after the MPI library starts. In between, the library's variables that
 * gpmpi_switches_set has set are 0. Those that the user has set stay as they are. */
void gpmpi_switches_hide(void);
void gpmpi_switches_restore(void);

#endif
