/* MPI's predefined datatypes, and how a small whole number is stored in each. */
#ifndef BENCH_TYPES_H
#define BENCH_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <mpi.h>

/* The groups by which MPI says which ops a type allows. */
typedef enum bench_group {
    BENCH_C_INTEGER = 1 << 0,
    BENCH_FORTRAN_INTEGER = 1 << 1,
    BENCH_FLOATING = 1 << 2,
    BENCH_LOGICAL = 1 << 3,
    BENCH_COMPLEX = 1 << 4,
    BENCH_BYTE = 1 << 5,
    BENCH_PAIR = 1 << 6
} bench_group;

typedef enum bench_encoding {
    BENCH_ABSENT,
    BENCH_SIGNED,
    BENCH_UNSIGNED,
    BENCH_REAL, /* binary16, float, double or long double, by its size */
    BENCH_BFLOAT
} bench_encoding;

typedef struct bench_field {
    bench_encoding encoding;
    size_t offset, bytes;
} bench_field;

typedef struct bench_type {
    const char *name; /* MPI's, in lower case and without its prefix */
    MPI_Datatype handle;
    bench_group group;
    size_t extent;
    bench_field first, second; /* real and imaginary part, or value and index */
} bench_type;

/* Both numbers are below 128, which every type holds exactly. Only an index may be larger. */
typedef struct bench_value {
    uint32_t first, second;
} bench_value;

extern const bench_type bench_types[];
extern const size_t bench_type_count;

/* An MPI library built without Fortran names Fortran's types but does not have them. */
bool bench_types_available(const bench_type *type);

void bench_types_store(const bench_type *type, bench_value value, void *element);

/* Compares two elements, leaving out their padding. */
bool bench_types_equal(const bench_type *type, const void *left, const void *right);

#endif
