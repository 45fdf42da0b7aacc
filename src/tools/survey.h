/* Asks the CUDA driver for its version and its GPUs, for gpmpi-run and gpmpi-info. Unlike the
 * library, the tools may initialise CUDA. */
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

/* What the driver reported. It holds no pointers, so that a child process can fill it in for its
 * parent. */
typedef struct gpmpi_survey {
    int driver_version;     /* 12040 for CUDA 12.4; 0 if there is no driver */
    size_t count;           /* of visible GPUs, in CUDA's order */
    gpmpi_message why_none; /* the reason, if `count` is 0 */
    gpmpi_survey_gpu gpus[GPMPI_SURVEY_GPUS];
} gpmpi_survey;

/* Loads and initialises the driver, and fills in `survey`. It creates no context. After a failure,
 * `count` is 0. */
void gpmpi_survey_take(gpmpi_survey *survey);

/* Tests whether the module `image` loads on GPU number `gpu` of the survey, and unloads it again.
 * Returns NULL on success, else the name of the CUDA error, a static string. */
const char *gpmpi_survey_try_module(size_t gpu, const void *image);

#endif
