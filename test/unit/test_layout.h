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

/* Where each byte of a type lies, in the order of its type map. The caller frees `at`. */
typedef struct byte_list {
    MPI_Aint *at, extent;
    size_t count;
} byte_list;

byte_list bytes_of_type(MPI_Datatype type);

/* Compares packing, unpacking and walking, whole and in parts, with MPI_Pack and MPI_Unpack. The
 * second compares them with bytes_of_type. */
void check_against_mpi(MPI_Datatype type, int count);
void check_against_standard(MPI_Datatype type, int count);

/* Whether the library's own MPI_Pack and MPI_Unpack agree with bytes_of_type. */
bool mpi_follows_standard(MPI_Datatype type, int count);

void check_packed_type(MPI_Datatype type);

void seed_random(uint64_t seed);
int random_in(int low, int high);

TCase *random_cases(void);
TCase *shape_cases(void);
TCase *life_cases(void);

#endif
