/* What the unit tests share. check runs each test in its own process. */
#ifndef TEST_UNIT_UTIL_SUPPORT_H
#define TEST_UNIT_UTIL_SUPPORT_H

#include <stddef.h>

#include <check.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

#define ASSERT_HAS(text, part)                                                                     \
    ck_assert_msg(strstr(text, part), "\"%s\" is not in: %.1500s", part, text)

/* Runs the case in a scratch folder, with no GPMPI_ variable set; returns main's status. */
int run_case(const char *name, TCase *tests);

/* The path of a file in test/data, valid until the next call. */
const char *data_path(const char *name);

void write_file(const char *path, const char *bytes, size_t length);

/* Up to 64 KiB of a file, valid until the next call. */
const char *read_file(const char *path);

/* From now on standard error goes to the file "stderr", which starts empty. */
void capture_stderr(void);

#endif
