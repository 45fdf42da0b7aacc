#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/settings.h"
#include "util_support.h"

static char message[GPMPI_SETTINGS_MESSAGE];

static void load(void)
{
    ck_assert_msg(gpmpi_settings_load(message, sizeof message), "%s", message);
}

static void assert_defaults(void)
{
    ck_assert_int_eq(gpmpi_config.policy.backend, GPMPI_BACKEND_HOST);
    ck_assert_uint_eq(gpmpi_config.policy.rule_count, 0);
    ck_assert(!gpmpi_config.policy.nccl_nonblocking && !gpmpi_config.disable);
    ck_assert_int_eq(gpmpi_config.policy.trial, GPMPI_TRIAL_SPEED);
    ck_assert(gpmpi_config.mpi_cuda_aware == GPMPI_SWITCH_AUTO && gpmpi_config.posed_gpu == 0);
    ck_assert_int_eq(gpmpi_config.sync, GPMPI_SYNC_DEFAULT_STREAM);
    ck_assert(gpmpi_config.ipc_cache && gpmpi_config.timeout == 0);
    ck_assert_int_eq(gpmpi_config.log, GPMPI_LOG_WARN);
    ck_assert_int_eq(gpmpi_log_threshold, GPMPI_LOG_WARN);
    ck_assert(!gpmpi_config.report && !gpmpi_config.report_file);
}

START_TEST(unset_and_empty_mean_the_default)
{
    static const char *const empties[] = {"", " ", ";", "\"\""};
    assert_defaults();
    load();
    assert_defaults();
    for (int i = 0; i < COUNT(empties); i++) {
        for (const gpmpi_setting *setting = gpmpi_setting_table; setting->name; setting++)
            setenv(setting->name, empties[i], 1);
        load();
        assert_defaults();
    }
}
END_TEST

static const char *const names[] = {
    "GPMPI_BACKEND",   "GPMPI_NCCL_NONBLOCKING", "GPMPI_DISABLE", "GPMPI_SYNC",
    "GPMPI_IPC_CACHE", "GPMPI_TIMEOUT",          "GPMPI_LOG",     "GPMPI_REPORT"};

static const char *const typed[][COUNT(names)] = {
    {"nccl", "1", "1", "device", "0", "90", "debug", "1"},
    {"NCCL", "Yes", "ON", "Device", "No", "90.0", "DEBUG", "True"},
    {" nccl ; ", "on;", "\ty", "device\r", " off ", "1.5 min", "debug;", "yes;"},
    {"'nccl'", "\"1\"", "'1';", "\" device \"", "'false'", "\"90s;\"", "'debug'", "'on'"},
};

START_TEST(spellings_give_the_same_settings_silently)
{
    capture_stderr();
    for (int i = 0; i < COUNT(names); i++)
        setenv(names[i], typed[_i][i], 1);
    load();
    gpmpi_settings_warn_unknown();
    ck_assert_int_eq(gpmpi_config.policy.backend, GPMPI_BACKEND_NCCL);
    ck_assert(gpmpi_config.policy.nccl_nonblocking && gpmpi_config.disable);
    ck_assert_int_eq(gpmpi_config.sync, GPMPI_SYNC_DEVICE);
    ck_assert(!gpmpi_config.ipc_cache && gpmpi_config.timeout == 90);
    ck_assert_int_eq(gpmpi_log_threshold, GPMPI_LOG_DEBUG);
    ck_assert(gpmpi_config.report && !gpmpi_config.report_file);
    ck_assert_str_eq(read_file("stderr"), "");
}
END_TEST

static const struct {
    const char *aware, *trial, *pose;
    gpmpi_auto_switch aware_is;
    gpmpi_trial trial_is;
    uint32_t posed_gpu;
} between_gpus[] = {
    {"1", "bytes", "0", GPMPI_SWITCH_ON, GPMPI_TRIAL_BYTES, 1},
    {"Yes", " Bytes;", " 3 ", GPMPI_SWITCH_ON, GPMPI_TRIAL_BYTES, 4},
    {"0", "off", "'7'", GPMPI_SWITCH_OFF, GPMPI_TRIAL_OFF, 8},
    {"'false'", "0", "007", GPMPI_SWITCH_OFF, GPMPI_TRIAL_OFF, 8},
    {"AUTO", "\"speed\"", "12\r", GPMPI_SWITCH_AUTO, GPMPI_TRIAL_SPEED, 13},
    {"auto;", "on", "", GPMPI_SWITCH_AUTO, GPMPI_TRIAL_SPEED, 0},
};

START_TEST(settings_for_several_gpus_as_they_are_typed)
{
    setenv("GPMPI_BACKEND", " Native ", 1);
    setenv("GPMPI_TUNE", "p2p,Bcast:0-1M:NATIVE", 1);
    setenv("GPMPI_MPI_CUDA_AWARE", between_gpus[_i].aware, 1);
    setenv("GPMPI_DEFER_POSTS", between_gpus[_i].aware, 1);
    setenv("GPMPI_TRIAL", between_gpus[_i].trial, 1);
    setenv("GPMPI_POSE_GPU", between_gpus[_i].pose, 1);
    load();
    ck_assert_int_eq(gpmpi_config.policy.backend, GPMPI_BACKEND_NATIVE);
    ck_assert_int_eq(gpmpi_config.policy.rules[0].backend, GPMPI_BACKEND_NATIVE);
    ck_assert_int_eq(gpmpi_config.mpi_cuda_aware, between_gpus[_i].aware_is);
    ck_assert_int_eq(gpmpi_config.defer_posts, between_gpus[_i].aware_is);
    ck_assert_int_eq(gpmpi_config.policy.trial, between_gpus[_i].trial_is);
    ck_assert_uint_eq(gpmpi_config.posed_gpu, between_gpus[_i].posed_gpu);
}
END_TEST

static const char *const faults[][3] = {
    {"GPMPI_BACKEND", "host",
     "GPMPI_BACKEND=\"host\": bad value; it takes auto, direct, nccl, native or"},
    {"GPMPI_DISABLE", "2", "0 or 1"},
    {"GPMPI_SYNC", "stream", "default-stream, per-thread, device or none"},
    {"GPMPI_TIMEOUT", "-1", "seconds"},
    {"GPMPI_TIMEOUT", "1,5", "0.5s"},
    {"GPMPI_TIMEOUT", "18000000000", "seconds"},
    {"GPMPI_LOG", "loud", "error, warn, info or debug"},
    {"GPMPI_TUNE", "bcast:0-1:fast", "\"fast\" is not direct, nccl, native or staged"},
    {"GPMPI_MPI_CUDA_AWARE", "maybe", "auto, or 0 or 1"},
    {"GPMPI_DEFER_POSTS", "always", "auto, or 0 or 1"},
    {"GPMPI_TRIAL", "fast", "speed, bytes or off"},
    {"GPMPI_POSE_GPU", "-1", "a whole number"},
    {"GPMPI_POSE_GPU", "1.5", "a whole number"},
    {"GPMPI_POSE_GPU", "$RANK", "a whole number"},
    {"GPMPI_POSE_GPU", "4294967295", "a whole number"},
    {"GPMPI_TUNE_FILE", "absent", "GPMPI_TUNE_FILE=\"absent\": cannot open it"},
    {"GPMPI_TUNE_FILE", "bad.rules", "GPMPI_TUNE_FILE=\"bad.rules\": line 2: \"x\""},
};

START_TEST(a_bad_value_is_named_and_changes_nothing)
{
    write_file("bad.rules", "all:0-1:nccl\nx\n", 15);
    setenv("GPMPI_BACKEND", "direct", 1);
    setenv("GPMPI_LOG", "debug", 1);
    setenv(faults[_i][0], faults[_i][1], 1);
    ck_assert(!gpmpi_settings_load(message, sizeof message));
    ASSERT_HAS(message, faults[_i][0]);
    ASSERT_HAS(message, faults[_i][2]);
    assert_defaults();
}
END_TEST

START_TEST(the_variables_rules_precede_the_files)
{
    setenv("GPMPI_TUNE_FILE", data_path("sample.rules"), 1);
    setenv("GPMPI_TUNE", "scan:5-6:nccl", 1);
    load();
    ck_assert_uint_eq(gpmpi_config.policy.rule_count, 5);
    ck_assert_uint_eq(gpmpi_config.policy.rules[0].from, 5);
    ck_assert_uint_eq(gpmpi_config.policy.rules[1].to, 65536);
}
END_TEST

START_TEST(a_file_name_keeps_its_case_and_spaces)
{
    setenv("GPMPI_REPORT", " My Run.JSON ", 1);
    load();
    ck_assert(gpmpi_config.report);
    ck_assert_str_eq(gpmpi_config.report_file, "My Run.JSON");
}
END_TEST

static const char *const strays[][2] = {{"GPMPI_BAKEND", "nearest is GPMPI_BACKEND,"},
                                        {"GPMPI_TUNEFILE", "nearest is GPMPI_TUNE_FILE,"},
                                        {"gpmpi_report", "nearest is GPMPI_REPORT,"}};

START_TEST(unknown_names_warn_with_the_nearest)
{
    capture_stderr();
    setenv(strays[_i][0], "1", 1);
    setenv("GPMPIX", "1", 1);
    gpmpi_settings_warn_unknown();
    const char *text = read_file("stderr");
    ASSERT_HAS(text, strays[_i][0]);
    ASSERT_HAS(text, strays[_i][1]);
    ck_assert_ptr_null(strstr(text, "GPMPIX"));
}
END_TEST

START_TEST(the_log_keeps_to_its_level)
{
    capture_stderr();
    gpmpi_log_set_rank(3);
    GPMPI_INFO("hidden");
    for (int i = 0; i < 2; i++)
        GPMPI_WARN_ONCE("number %d", i);
    GPMPI_ERROR("bad");
    ck_assert_str_eq(read_file("stderr"),
                     "gpmpi: rank 3: warning: number 0\ngpmpi: rank 3: error: bad\n");
}
END_TEST

START_TEST(the_log_ends_long_lines_and_keeps_errno)
{
    capture_stderr();
    GPMPI_WARN("%10000d", 1);
    const char *text = read_file("stderr");
    ASSERT_HAS(text, "gpmpi: pid ");
    ck_assert_str_eq(text + 4095, "\n");

    close(STDERR_FILENO);
    errno = EDOM;
    GPMPI_WARN("to nowhere");
    ck_assert_int_eq(errno, EDOM);
}
END_TEST

int main(void)
{
    unsetenv("GPMPI_TRIAL"); /* test/run sets it */
    TCase *tests = tcase_create("settings");
    tcase_add_test(tests, unset_and_empty_mean_the_default);
    tcase_add_loop_test(tests, spellings_give_the_same_settings_silently, 0, COUNT(typed));
    tcase_add_loop_test(tests, settings_for_several_gpus_as_they_are_typed, 0, COUNT(between_gpus));
    tcase_add_loop_test(tests, a_bad_value_is_named_and_changes_nothing, 0, COUNT(faults));
    tcase_add_test(tests, the_variables_rules_precede_the_files);
    tcase_add_test(tests, a_file_name_keeps_its_case_and_spaces);
    tcase_add_loop_test(tests, unknown_names_warn_with_the_nearest, 0, COUNT(strays));
    tcase_add_test(tests, the_log_keeps_to_its_level);
    tcase_add_test(tests, the_log_ends_long_lines_and_keeps_errno);
    return run_case("settings", tests);
}
