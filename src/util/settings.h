/* Reads the GPMPI_* environment variables into gpmpi_config. */
#ifndef GPMPI_UTIL_SETTINGS_H
#define GPMPI_UTIL_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "util/log.h"
#include "util/rules.h"

/* GPMPI_SYNC: which of the application's GPU work a call waits for before it touches a buffer. */
typedef enum gpmpi_sync {
    GPMPI_SYNC_DEFAULT_STREAM,
    GPMPI_SYNC_DEVICE,
    GPMPI_SYNC_NONE,
    GPMPI_SYNC_PER_THREAD
} gpmpi_sync;

/* The value of a switch that also takes `auto`. */
typedef enum gpmpi_auto_switch {
    GPMPI_SWITCH_AUTO,
    GPMPI_SWITCH_OFF,
    GPMPI_SWITCH_ON
} gpmpi_auto_switch;

typedef struct gpmpi_settings {
    gpmpi_policy policy;
    gpmpi_auto_switch mpi_cuda_aware;
    uint32_t posed_gpu; /* one more than GPMPI_POSE_GPU, or 0 if that is not set */
    bool disable;
    gpmpi_sync sync;
    gpmpi_auto_switch defer_posts;
    bool capture_safe;
    bool ipc_cache;
    uint64_t file_buffer_bytes;
    double timeout; /* seconds; 0 for none */
    gpmpi_log_level log;
    bool report;
    const char *report_file; /* NULL for standard error */
} gpmpi_settings;

struct gpmpi_draft;

/* One environment variable. The table of these drives parsing, gpmpi-info and the manual. */
typedef struct gpmpi_setting {
    const char *name;
    const char *preset; /* the default, as a user would type it */
    const char *accepts;
    const char *help;
    /* Stores `value` in `draft`, the settings being read. Returns false for a bad value. It leaves
     * `why` empty if `accepts` is explanation enough. */
    bool (*parse)(struct gpmpi_draft *draft, gpmpi_text value, gpmpi_message *why);
} gpmpi_setting;

/* Ends with a row whose name is NULL. */
extern const gpmpi_setting gpmpi_setting_table[];

/* Returns the variable's value, without surrounding spaces or quotes, or a final ';'. The text is
 * empty if the variable is not set. */
gpmpi_text gpmpi_setting_value(const gpmpi_setting *setting);

/* The settings in force. It holds the defaults until gpmpi_settings_load succeeds, and is constant
 * afterwards. */
extern gpmpi_settings gpmpi_config;

/* Room for any message of gpmpi_settings_load. */
#define GPMPI_SETTINGS_MESSAGE 1024

/* Reads the environment into gpmpi_config, and sets the log level. On a bad value it changes
 * nothing and returns false. `message` then names the variable or line, and says what is
 * accepted. */
bool gpmpi_settings_load(char *message, size_t size);

/* Warns about each unknown GPMPI_* variable, with the nearest known name. */
void gpmpi_settings_warn_unknown(void);

#endif
