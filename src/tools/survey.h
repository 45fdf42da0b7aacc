/* Asks the CUDA driver what it has. Unlike the library, the tools may initialise CUDA. */
#ifndef GPMPI_TOOLS_SURVEY_H
#define GPMPI_TOOLS_SURVEY_H

#include <stdbool.h>
#include <stddef.h>

#include "util/text.h"

#define GPMPI_SURVEY_GPUS 64

typedef struct gpmpi_survey_gpu {
    char name[96];
    char bus_id[32];
    size_t memory;
    int major, minor;             /* compute capability */
    bool exclusive;               /* its compute mode admits at most one process */
    bool peer[GPMPI_SURVEY_GPUS]; /* it can reach that GPU's memory */
} gpmpi_survey_gpu;

/* It holds no pointers, so that one process can fill it in for another. */
typedef struct gpmpi_survey {
    int driver_version; /* 12040 for CUDA 12.4; 0 if there is no driver */
    size_t count;       /* of visible GPUs, in CUDA's order */
    gpmpi_message why_none;
    gpmpi_survey_gpu gpus[GPMPI_SURVEY_GPUS];
} gpmpi_survey;

/* Creates no context. */
void gpmpi_survey_take(gpmpi_survey *survey);

/* Loads `image` on a surveyed GPU and unloads it. NULL on success, else the error's static name. */
const char *gpmpi_survey_try_module(size_t gpu, const void *image);

#endif
