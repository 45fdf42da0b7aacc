/* The parts of gpmpi-info. Each prints on standard output and returns the exit status. */
#ifndef GPMPI_TOOLS_INFO_INFO_H
#define GPMPI_TOOLS_INFO_INFO_H

#include <stdbool.h>
#include <stdint.h>

#include "util/facts.h"

/* A call, as --explain's options describe it. */
typedef struct gpmpi_question {
    gpmpi_kind kind;
    gpmpi_form form;
    uint64_t bytes;
    uint32_t ranks, gpus, hosts;
    uint32_t traits; /* GPMPI_HAS_* */
    gpmpi_mpi_support mpi;
    bool managed, cold, intercomm, no_nccl, no_peer_access;
} gpmpi_question;

int gpmpi_info_machine(void);
int gpmpi_info_settings(void);
int gpmpi_info_reasons(void);
int gpmpi_info_explain(const gpmpi_question *question);

/* Prints `label`, then the words of the text in a column beside it. */
void gpmpi_info_field(const char *label, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
