/* The table of settings, with a parser for each. */
#include "util/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/units.h"

#define SWITCH "0 or 1 (also no or yes, off or on, false or true)"

/* Settings being read, and the memory that they will point to. They replace gpmpi_config only if
 * every value is good. */
typedef struct gpmpi_draft {
    gpmpi_settings settings;
    gpmpi_rule_list rules;
    char *report_file;
} gpmpi_draft;

gpmpi_settings gpmpi_config = {.ipc_cache = true, .log = GPMPI_LOG_WARN};

/* Owns what gpmpi_config points to. */
static gpmpi_draft current;

static bool parse_backend(gpmpi_draft *draft, gpmpi_text value, gpmpi_message *why)
{
    (void)why;
    draft->settings.policy.backend = GPMPI_BACKEND_HOST;
    return gpmpi_text_is(value, "auto") ||
           gpmpi_rules_backend(value, &draft->settings.policy.backend);
}

static bool parse_tune(gpmpi_draft *draft, gpmpi_text value, gpmpi_message *why)
{
    return gpmpi_rules_parse(&draft->rules, value, why);
}

static bool parse_tune_file(gpmpi_draft *draft, gpmpi_text value, gpmpi_message *why)
{
    if (value.length == 0)
        return true;
    char *path = strndup(value.start, value.length);
    const bool good =
        path ? gpmpi_rules_read(&draft->rules, path, why) : gpmpi_message_add(why, "out of memory");
    free(path);
    return good;
}

static bool parse_nccl_nonblocking(gpmpi_draft *draft, gpmpi_text value, gpmpi_message *why)
{
    (void)why;
    return gpmpi_units_read_switch(value, &draft->settings.policy.nccl_nonblocking);
}

static bool parse_trial(gpmpi_draft *draft, gpmpi_text value, gpmpi_message *why)
{
    bool on = true;
    (void)why;
    draft->settings.policy.trial = GPMPI_TRIAL_BYTES;
    if (gpmpi_text_is(value, "bytes"))
        return true;
    const bool good = gpmpi_text_is(value, "speed") || gpmpi_units_read_switch(value, &on);
    draft->settings.policy.trial = on ? GPMPI_TRIAL_SPEED : GPMPI_TRIAL_OFF;
    return good;
}

static bool read_auto_switch(gpmpi_text value, gpmpi_auto_switch *setting)
{
    bool on = false;
    *setting = GPMPI_SWITCH_AUTO;
    if (gpmpi_text_is(value, "auto"))
        return true;
    const bool good = gpmpi_units_read_switch(value, &on);
    *setting = on ? GPMPI_SWITCH_ON : GPMPI_SWITCH_OFF;
    return good;
}

static bool parse_mpi_cuda_aware(gpmpi_draft *draft, gpmpi_text value, gpmpi_message *why)
{
    (void)why;
    return read_auto_switch(value, &draft->settings.mpi_cuda_aware);
}

static bool parse_defer_posts(gpmpi_draft *draft, gpmpi_text value, gpmpi_message *why)
{
    (void)why;
    return read_auto_switch(value, &draft->settings.defer_posts);
}

static bool parse_pose_gpu(gpmpi_draft *draft, gpmpi_text value, gpmpi_message *why)
{
    uint64_t number = 0;
    (void)why;
    if (value.length == 0)
        return true;
    if (!gpmpi_units_read_size(value, &number) || number >= UINT32_MAX)
        return false;
    draft->settings.posed_gpu = (uint32_t)number + 1;
    return true;
}

static bool parse_disable(gpmpi_draft *draft, gpmpi_text value, gpmpi_message *why)
{
    (void)why;
    return gpmpi_units_read_switch(value, &draft->settings.disable);
}

static bool parse_sync(gpmpi_draft *draft, gpmpi_text value, gpmpi_message *why)
{
    static const char *const words[] = {[GPMPI_SYNC_DEFAULT_STREAM] = "default-stream",
                                        [GPMPI_SYNC_DEVICE] = "device",
                                        [GPMPI_SYNC_NONE] = "none",
                                        [GPMPI_SYNC_PER_THREAD] = "per-thread",
                                        NULL};
    const int index = gpmpi_text_find(value, words);
    (void)why;
    draft->settings.sync = (gpmpi_sync)index;
    return index >= 0;
}

static bool parse_capture_safe(gpmpi_draft *draft, gpmpi_text value, gpmpi_message *why)
{
    (void)why;
    return gpmpi_units_read_switch(value, &draft->settings.capture_safe);
}

static bool parse_ipc_cache(gpmpi_draft *draft, gpmpi_text value, gpmpi_message *why)
{
    (void)why;
    return gpmpi_units_read_switch(value, &draft->settings.ipc_cache);
}

static bool parse_file_buffer(gpmpi_draft *draft, gpmpi_text value, gpmpi_message *why)
{
    (void)why;
    return gpmpi_units_read_size(value, &draft->settings.file_buffer_bytes) &&
           draft->settings.file_buffer_bytes > 0;
}

static bool parse_timeout(gpmpi_draft *draft, gpmpi_text value, gpmpi_message *why)
{
    static const char *const never[] = {"off", "no", "none", "inf", NULL};
    uint64_t ns = 0;
    (void)why;
    /* Below 2^63 ns, adding it to a clock reading cannot overflow. */
    if (gpmpi_text_find(value, never) < 0 && !(gpmpi_units_read_time(value, &ns) && ns < INT64_MAX))
        return false;
    draft->settings.timeout = (double)ns / (double)GPMPI_SECOND;
    return true;
}

static bool parse_log(gpmpi_draft *draft, gpmpi_text value, gpmpi_message *why)
{
    static const char *const words[] = {[GPMPI_LOG_ERROR] = "error",
                                        [GPMPI_LOG_WARN] = "warn",
                                        [GPMPI_LOG_INFO] = "info",
                                        [GPMPI_LOG_DEBUG] = "debug",
                                        NULL};
    const int index =
        gpmpi_text_is(value, "warning") ? GPMPI_LOG_WARN : gpmpi_text_find(value, words);
    (void)why;
    draft->settings.log = (gpmpi_log_level)index;
    return index >= 0;
}

static bool parse_report(gpmpi_draft *draft, gpmpi_text value, gpmpi_message *why)
{
    if (gpmpi_units_read_switch(value, &draft->settings.report))
        return true;
    draft->settings.report = true;
    draft->report_file = strndup(value.start, value.length);
    return draft->report_file || gpmpi_message_add(why, "out of memory");
}

/* GPMPI_TUNE precedes GPMPI_TUNE_FILE, since the first rule that matches wins. */
const gpmpi_setting gpmpi_setting_table[] = {
    {"GPMPI_BACKEND", "auto", "auto, direct, nccl, native or staged",
     "The backend to use wherever it can serve, from a communicator's first call.", parse_backend},
    {"GPMPI_TUNE", "", "rules collective:from-to:backend, split by ';'",
     "Rules that choose a backend by collective and size. The first that matches wins.",
     parse_tune},
    {"GPMPI_TUNE_FILE", "", "a file name",
     "A file of rules, as gpmpi-bench --tune writes. They come after those of GPMPI_TUNE.",
     parse_tune_file},
    {"GPMPI_NCCL_NONBLOCKING", "0", SWITCH,
     "Sends nonblocking and persistent collectives between GPUs through NCCL. By setting it you "
     "promise that all ranks pass device buffers, and start their collectives in one order.",
     parse_nccl_nonblocking},
    {"GPMPI_MPI_CUDA_AWARE", "auto", "auto, or " SWITCH,
     "Whether the MPI library is CUDA-aware. With auto, it must say so and then pass "
     "a test.",
     parse_mpi_cuda_aware},
    {"GPMPI_TRIAL", "speed", "speed, bytes or off",
     "What gpmpi checks when it first uses a route between GPUs: its bytes and speed, only its "
     "bytes, or nothing.",
     parse_trial},
    {"GPMPI_POSE_GPU", "", "a whole number, such as the rank",
     "For tests: ranks with different numbers treat their one GPU as different GPUs.",
     parse_pose_gpu},
    {"GPMPI_DISABLE", "0", SWITCH, "Passes every call straight to the MPI library.", parse_disable},
    {"GPMPI_SYNC", "default-stream", "default-stream, per-thread, device or none",
     "The application's GPU work that a call waits for before it touches a buffer.", parse_sync},
    {"GPMPI_DEFER_POSTS", "auto", "auto, or " SWITCH,
     "Whether a CUDA-aware MPI library may get an MPI_Isend or MPI_Irecv in the rank's next MPI "
     "call. With auto, it may if another such call has lately followed at once.",
     parse_defer_posts},
    {"GPMPI_CAPTURE_SAFE", "0", SWITCH,
     "Makes no query that could invalidate a graph capture. Loading kernels and unmapping memory "
     "then wait for the application's running kernels.",
     parse_capture_safe},
    {"GPMPI_IPC_CACHE", "1", SWITCH,
     "Keeps other ranks' buffers mapped between calls. Without it, each call maps them anew.",
     parse_ipc_cache},
    {"GPMPI_FILE_BUFFER", "16M", "a size above 0, such as 64M, or inf",
     "The host memory through which a read or write of a file passes device memory.",
     parse_file_buffer},
    {"GPMPI_TIMEOUT", "0", "seconds, or a time such as 0.5s, 10min or 1h; 0 for none",
     "How long a call may wait for other ranks in gpmpi before it fails.", parse_timeout},
    {"GPMPI_LOG", "warn", "error, warn, info or debug",
     "What to print on standard error. debug shows each call's route and reason.", parse_log},
    {"GPMPI_REPORT", "0", "0, 1 or a file name",
     "Reports all calls and their routes at MPI_Finalize: as a table on standard error, or in the "
     "file named, as JSON if its name ends in .json.",
     parse_report},
    {0},
};

static gpmpi_text drop_semicolons(gpmpi_text text)
{
    text = gpmpi_text_trim(text);
    while (gpmpi_text_ends_with(text, ";"))
        text = gpmpi_text_trim((gpmpi_text){text.start, text.length - 1});
    return text;
}

gpmpi_text gpmpi_setting_value(const gpmpi_setting *setting)
{
    /* Env files and some batch systems' export lists leave the user's quotes in the value. */
    const gpmpi_text value = gpmpi_text_of(getenv(setting->name));
    return drop_semicolons(gpmpi_text_unquote(drop_semicolons(value)));
}

static bool read_setting(gpmpi_draft *draft, const gpmpi_setting *setting, char *message,
                         size_t size)
{
    gpmpi_message why = {0};
    gpmpi_text value = gpmpi_setting_value(setting);
    if (value.length == 0)
        value = gpmpi_text_of(setting->preset);
    if (setting->parse(draft, value, &why))
        return true;
    if (!why.text[0])
        gpmpi_message_add(&why, "bad value; it takes %s", setting->accepts);
    snprintf(message, size, "%s=%s: %s", setting->name, gpmpi_text_quote(value).text, why.text);
    return false;
}

static void discard(gpmpi_draft *draft)
{
    free(draft->rules.items);
    free(draft->report_file);
}

bool gpmpi_settings_load(char *message, size_t size)
{
    gpmpi_draft draft = {0};
    for (const gpmpi_setting *setting = gpmpi_setting_table; setting->name; setting++) {
        if (!read_setting(&draft, setting, message, size)) {
            discard(&draft);
            return false;
        }
    }
    draft.settings.policy.rules = draft.rules.items;
    draft.settings.policy.rule_count = draft.rules.count;
    draft.settings.report_file = draft.report_file;

    gpmpi_config = draft.settings;
    gpmpi_log_threshold = gpmpi_config.log;
    discard(&current);
    current = draft;
    return true;
}

static const char *nearest_setting(gpmpi_text name)
{
    const char *best = gpmpi_setting_table->name;
    for (const gpmpi_setting *setting = gpmpi_setting_table; setting->name; setting++)
        if (gpmpi_text_distance(name, setting->name) < gpmpi_text_distance(name, best))
            best = setting->name;
    return best;
}

void gpmpi_settings_warn_unknown(void)
{
    for (char **entry = environ; entry && *entry; entry++) {
        const gpmpi_text name = {*entry, strcspn(*entry, "=")};
        gpmpi_text rest = name;
        if (!gpmpi_text_drop_prefix(&rest, "GPMPI_"))
            continue;
        const char *nearest = nearest_setting(name);
        if (strlen(nearest) != name.length || memcmp(nearest, name.start, name.length) != 0)
            GPMPI_WARN("%s is not a setting and is ignored; the nearest is %s, and "
                       "gpmpi-info --settings lists them all",
                       gpmpi_text_quote(name).text, nearest);
    }
}
