/* Shared by the files of the layout test, which run in one MPI process. */
#ifndef GPMPI_TEST_LAYOUT_H
#define GPMPI_TEST_LAYOUT_H

#include <check.h>

#include "datatype/layout.h"

/* Counted by wrappers that the linker puts around gpmpi's calls. */
extern atomic_long live_allocations, freed_tables, freed_types;
/* If positive, the allocation that many from now fails. */
extern long failing_allocation;

extern MPI_Comm self;

/* Commits the type, and returns its layout. */
gpmpi_layout *layout_of(MPI_Datatype *type);

/* Compares packing, unpacking and walking, whole and in parts, with MPI_Pack and MPI_Unpack. */
void check_against_mpi(MPI_Datatype type, int count);
void check_packed_type(MPI_Datatype type);

void seed_random(uint64_t seed);
int random_in(int low, int high);

TCase *random_cases(void);
TCase *shape_cases(void);
TCase *life_cases(void);

#endif
