/* The table, the CSV and the line of progress. Only rank 0 writes; on the others these do
 * nothing. */
#ifndef BENCH_OUTPUT_H
#define BENCH_OUTPUT_H

#include "options.h"
#include "row.h"

/* Opens the CSV file, so that a bad name fails before anything is measured. */
void bench_output_open(const bench_options *options);

/* Call it once the GPU and its floor are known, if the run uses them. */
void bench_output_header(void);

void bench_output_progress(const bench_row *row, size_t done, size_t total);

/* Each row is flushed, so that a crash of the MPI under test loses no earlier one. */
void bench_output_row(const bench_row *row);

/* False on the other ranks, and if CSV takes the table's place. */
bool bench_output_has_table(void);

/* Prints the lines of the table's header that name MPI, gpmpi and the GPU, on any rank. */
void bench_output_versions(void);

void bench_output_close(void);

#endif
