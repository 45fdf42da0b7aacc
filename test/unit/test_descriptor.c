/* A process asks its own socket for file descriptors. */
#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

#include "shm/descriptor.h"
#include "util_support.h"

enum {
    LIVE,
    FREED,
    UNEXPORTABLE
};

static gpmpi_descriptor_socket where;
static int ends[2];
static atomic_int requests;

static int source(gpmpi_descriptor_request request, gpmpi_descriptor_reply *reply)
{
    requests++;
    reply->bytes = request.tag == FREED ? 0 : request.index;
    return request.tag == LIVE ? dup(ends[1]) : -1;
}

static gpmpi_status fetch(uint64_t tag, int *descriptor)
{
    gpmpi_descriptor_reply reply;
    return gpmpi_descriptor_fetch(&where, (gpmpi_descriptor_request){1, tag}, &reply, descriptor);
}

static void start(void)
{
    requests = 0;
    ck_assert_int_eq(pipe2(ends, O_NONBLOCK), 0);
    ck_assert(gpmpi_descriptor_serve(&where, source));
}

START_TEST(a_descriptor_arrives_and_no_copy_stays_open)
{
    int descriptor = -1;
    char byte = 0;
    ck_assert_int_eq(fetch(LIVE, &descriptor), GPMPI_OK);
    ck_assert_int_eq(fcntl(descriptor, F_GETFD), FD_CLOEXEC);
    ck_assert_int_eq(write(descriptor, "x", 1), 1);
    ck_assert_int_eq(read(ends[0], &byte, 1), 1);
    gpmpi_descriptor_finish();
    close(descriptor);
    close(ends[1]);
    ck_assert_int_eq(read(ends[0], &byte, 1), 0);
}
END_TEST

START_TEST(freed_memory_is_no_failure_and_a_failed_export_is)
{
    int descriptor = 0;
    ck_assert_int_eq(fetch(FREED, &descriptor), GPMPI_OK);
    ck_assert_int_eq(descriptor, -1);
    ck_assert_int_eq(fetch(UNEXPORTABLE, &descriptor), GPMPI_ERR_PEER);
}
END_TEST

START_TEST(a_request_without_the_secret_is_ignored)
{
    int descriptor = 0;
    where.secret[1] ^= 1;
    ck_assert_int_eq(fetch(LIVE, &descriptor), GPMPI_ERR_PEER);
    ck_assert_int_eq(requests, 0);
}
END_TEST

START_TEST(a_request_fails_once_the_owner_has_finished)
{
    int descriptor = 0;
    gpmpi_descriptor_finish();
    ck_assert_int_eq(fetch(LIVE, &descriptor), GPMPI_ERR_PEER);
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("descriptor");
    tcase_set_timeout(tests, 30);
    tcase_add_checked_fixture(tests, start, gpmpi_descriptor_finish);
    tcase_add_test(tests, a_descriptor_arrives_and_no_copy_stays_open);
    tcase_add_test(tests, freed_memory_is_no_failure_and_a_failed_export_is);
    tcase_add_test(tests, a_request_without_the_secret_is_ignored);
    tcase_add_test(tests, a_request_fails_once_the_owner_has_finished);
    return run_case("descriptor", tests);
}
