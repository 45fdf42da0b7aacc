/* Locality and gpmpi-run's choice of GPU, on the machines described in test/data. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/mempolicy.h>

#include "tools/run/bind.h"
#include "tools/survey.h"
#include "topo/topo.h"
#include "util_support.h"

static unsigned bound_cpus;
static size_t gpu_count;

/* hwloc calls this in place of the C library's, so a test can be bound to any CPUs. */
int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set)
{
    (void)pid;
    CPU_ZERO_S(size, set);
    for (unsigned cpu = 0; cpu < 32; cpu++)
        if (bound_cpus >> cpu & 1)
            CPU_SET_S(cpu, size, set);
    return 0;
}

void gpmpi_survey_take(gpmpi_survey *survey)
{
    survey->count = gpu_count;
    for (unsigned i = 0; i < gpu_count; i++)
        snprintf(survey->gpus[i].bus_id, sizeof survey->gpus[i].bus_id, "0000:%02X:00.0", 0x10 + i);
}

static void use_machine(const char *name, size_t gpus)
{
    setenv("HWLOC_XMLFILE", data_path(name), 1);
    setenv("HWLOC_THISSYSTEM", "1", 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    gpmpi_topo_finish();
    gpu_count = gpus;
}

static gpmpi_message choice(int rank, unsigned cpus)
{
    char text[16];
    gpmpi_message visible = {0};
    gpmpi_message why = {0};
    snprintf(text, sizeof text, "%d", rank);
    setenv("OMPI_COMM_WORLD_LOCAL_RANK", text, 1);
    bound_cpus = cpus;
    ck_assert_msg(gpmpi_bind_choose(&visible, &why), "%s", why.text);
    return visible;
}

static int gpu_of(int rank, unsigned cpus)
{
    return (int)strtol(choice(rank, cpus).text, NULL, 10);
}

START_TEST(finds_each_gpus_node)
{
    char cpus[32];
    use_machine("two_sockets.xml", 8);
    ck_assert_int_eq(gpmpi_topo_numa_node("0000:13:00.0"), 0);
    ck_assert_int_eq(gpmpi_topo_numa_node("00000000:14:00.0"), 1);
    ck_assert_int_eq(gpmpi_topo_numa_node("0000:3B:00.0"), -1);
    ck_assert_int_eq(gpmpi_topo_numa_node(""), -1);
    ck_assert(gpmpi_topo_cpus("0000:14:00.0", cpus, sizeof cpus));
    ck_assert_str_eq(cpus, "1,3,5,7");
    ck_assert(!gpmpi_topo_cpus("0000:3B:00.0", cpus, sizeof cpus));

    use_machine("four_nodes.xml", 2);
    ck_assert_int_eq(gpmpi_topo_numa_node("0000:10:00.0"), 3);
    use_machine("virtual.xml", 2);
    ck_assert_int_eq(gpmpi_topo_numa_node("0000:10:00.0"), -1);
}
END_TEST

START_TEST(knows_where_the_thread_runs)
{
    use_machine("two_sockets.xml", 8);
    bound_cpus = 0x0a;
    ck_assert(gpmpi_topo_runs_on(1));
    ck_assert(!gpmpi_topo_runs_on(0) && !gpmpi_topo_runs_on(-1) && !gpmpi_topo_runs_on(9));
    bound_cpus = 0x03;
    ck_assert(!gpmpi_topo_runs_on(0) && !gpmpi_topo_runs_on(1));
}
END_TEST

/* -1 where the kernel or a container's filter does not tell. */
static int policy_at(void *address)
{
    int policy = -1;
    return syscall(SYS_get_mempolicy, &policy, NULL, 0, address, MPOL_F_ADDR) == 0 ? policy : -1;
}

START_TEST(placing_is_a_preference)
{
    const size_t bytes = 1 << 20;
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const int before = policy_at(memory);
    use_machine("two_sockets.xml", 8);
    gpmpi_topo_place(memory, bytes, -1);
    gpmpi_topo_place(memory, bytes, 9);
    ck_assert_int_eq(policy_at(memory), before);

    gpmpi_topo_place(memory, bytes, 0);
    ck_assert_int_ne(policy_at(memory), MPOL_BIND);
    ck_assert(before < 0 || policy_at(memory) != MPOL_DEFAULT);
    munmap(memory, bytes);
}
END_TEST

/* _i's bits: 8 or 16 ranks; filled socket by socket or dealt out; bound to a core or a socket. */
START_TEST(ranks_spread_evenly_over_their_sockets_gpus)
{
    const int ranks = _i & 1 ? 16 : 8;
    int load[8] = {0};
    use_machine("two_sockets.xml", 8);
    for (int rank = 0; rank < ranks; rank++) {
        const int socket = _i & 2 ? rank % 2 : rank / (ranks / 2);
        const int gpu = gpu_of(rank, (_i & 4 ? 0x55U : 0x04U) << socket);
        ck_assert_int_eq(gpu / 4, socket);
        load[gpu]++;
    }
    for (int gpu = 0; gpu < 8; gpu++)
        ck_assert_int_eq(load[gpu], ranks / 8);
}
END_TEST

START_TEST(without_locality_it_is_round_robin)
{
    use_machine("two_sockets.xml", 8);
    for (int rank = 0; rank < 20; rank++)
        ck_assert_int_eq(gpu_of(rank, 0xff), rank % 8);
    use_machine("virtual.xml", 2);
    for (int rank = 0; rank < 4; rank++)
        ck_assert_int_eq(gpu_of(rank, 0x01), rank % 2);
}
END_TEST

START_TEST(a_node_without_a_gpu_takes_the_next_nearest)
{
    use_machine("four_nodes.xml", 2);
    for (int cpu = 0; cpu < 8; cpu++)
        ck_assert_int_eq(gpu_of(cpu, 1U << cpu), cpu < 4 ? 1 : 0);
    use_machine("two_sockets.xml", 2);
    ck_assert_int_eq(gpu_of(0, 0x02), 0);
    ck_assert_int_eq(gpu_of(1, 0x08), 1);
}
END_TEST

START_TEST(the_users_list_names_the_gpu)
{
    use_machine("virtual.xml", 2);
    setenv("CUDA_VISIBLE_DEVICES", "5, GPU-8932f937", 1);
    const gpmpi_message second = choice(1, 0x01);
    ck_assert_str_eq(second.text, "GPU-8932f937");
    ck_assert_int_eq(gpu_of(2, 0x01), 5);
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("topo");
    tcase_add_test(tests, finds_each_gpus_node);
    tcase_add_test(tests, knows_where_the_thread_runs);
    tcase_add_test(tests, placing_is_a_preference);
    tcase_add_loop_test(tests, ranks_spread_evenly_over_their_sockets_gpus, 0, 8);
    tcase_add_test(tests, without_locality_it_is_round_robin);
    tcase_add_test(tests, a_node_without_a_gpu_takes_the_next_nearest);
    tcase_add_test(tests, the_users_list_names_the_gpu);
    return run_case("topo", tests);
}
