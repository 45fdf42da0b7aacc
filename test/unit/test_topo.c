/* Locality and gpmpi-run's choice of GPU, on the machines described in test/data. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <linux/mempolicy.h>

#include "tools/run/bind.h"
#include "tools/run/launcher.h"
#include "tools/survey.h"
#include "topo/topo.h"
#include "util_support.h"

enum {
    MOST_RANKS = 32
};

static unsigned bound_cpus;
static size_t gpu_count;
static unsigned first_gpu; /* the one that this rank sees as GPU 0 */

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
        snprintf(survey->gpus[i].bus_id, sizeof survey->gpus[i].bus_id, "0000:%02X:00.0",
                 0x10 + first_gpu + i);
}

static void use_machine(const char *name, size_t gpus)
{
    setenv("HWLOC_XMLFILE", data_path(name), 1);
    setenv("HWLOC_THISSYSTEM", "1", 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    gpmpi_topo_finish();
    gpu_count = gpus;
}

static void set_number(const char *name, int number)
{
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    setenv(name, text, 1);
}

/* Makes this process a rank of the job that the process `job` has started. */
static void become_rank(pid_t job, int rank, int ranks, unsigned cpus)
{
    set_number("PMIX_NAMESPACE", job);
    set_number("OMPI_COMM_WORLD_LOCAL_RANK", rank);
    set_number("OMPI_COMM_WORLD_LOCAL_SIZE", ranks);
    bound_cpus = cpus;
}

/* For a machine on which a rank chooses alone. */
static gpmpi_message choice(int rank, unsigned cpus)
{
    gpmpi_message visible = {0};
    gpmpi_message why = {0};
    become_rank(getpid(), rank, MOST_RANKS, cpus);
    ck_assert(gpmpi_bind_choose(0, &visible, &why));
    ck_assert_str_eq(why.text, "");
    return visible;
}

static int gpu_of(int rank, unsigned cpus)
{
    return (int)strtol(choice(rank, cpus).text, NULL, 10);
}

/* Runs a process for each rank, bound to cpus[rank]. Returns their GPUs, a digit for each. With
 * `halves`, ranks from 2 on see other GPUs. */
static const char *run_job(int ranks, const unsigned *cpus, bool halves)
{
    static char gpus[MOST_RANKS + 1];
    const pid_t job = getpid();
    pid_t children[MOST_RANKS];
    for (int rank = 0; rank < ranks; rank++) {
        ck_assert_int_ge(children[rank] = fork(), 0);
        if (children[rank] > 0)
            continue;
        gpmpi_message visible = {0};
        gpmpi_message why = {0};
        become_rank(job, rank, ranks, cpus[rank]);
        first_gpu = halves && rank >= 2 ? (unsigned)gpu_count : 0;
        const bool chosen = gpmpi_bind_choose(GPMPI_BIND_TIMEOUT_MS, &visible, &why);
        _exit(chosen && why.text[0] == '\0' ? visible.text[0] : '?');
    }
    for (int rank = 0; rank < ranks; rank++) {
        int status = 0;
        ck_assert(waitpid(children[rank], &status, 0) > 0 && WIFEXITED(status));
        gpus[rank] = (char)WEXITSTATUS(status);
    }
    gpus[ranks] = '\0';
    return gpus;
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
    int load[8] = {0}, sockets[MOST_RANKS];
    unsigned cpus[MOST_RANKS];
    use_machine("two_sockets.xml", 8);
    for (int rank = 0; rank < ranks; rank++) {
        sockets[rank] = _i & 2 ? rank % 2 : rank / (ranks / 2);
        cpus[rank] = (_i & 4 ? 0x55U : 0x04U) << sockets[rank];
    }
    const char *gpus = run_job(ranks, cpus, false);
    for (int rank = 0; rank < ranks; rank++) {
        ck_assert_int_eq((gpus[rank] - '0') / 4, sockets[rank]);
        load[gpus[rank] - '0']++;
    }
    for (int gpu = 0; gpu < 8; gpu++)
        ck_assert_int_eq(load[gpu], ranks / 8);
}
END_TEST

START_TEST(without_locality_it_is_round_robin)
{
    unsigned unbound[20];
    for (int rank = 0; rank < COUNT(unbound); rank++)
        unbound[rank] = 0xff;
    use_machine("two_sockets.xml", 8);
    ck_assert_str_eq(run_job(COUNT(unbound), unbound, false), "01234567012345670123");
    use_machine("virtual.xml", 2);
    for (int rank = 0; rank < 4; rank++)
        ck_assert_int_eq(gpu_of(rank, 0x01), rank % 2);
}
END_TEST

START_TEST(a_node_without_a_gpu_takes_the_next_nearest)
{
    use_machine("four_nodes.xml", 2);
    ck_assert_str_eq(run_job(8, (unsigned[]){1, 2, 4, 8, 16, 32, 64, 128}, false), "11110000");
    use_machine("two_sockets.xml", 2);
    ck_assert_int_eq(gpu_of(0, 0x02), 0);
    ck_assert_int_eq(gpu_of(1, 0x08), 1);
}
END_TEST

static const struct {
    const char *machine;
    size_t gpu_count;
    unsigned cpus[16];
    const char *gpus;
} placements[] = {
    /* A rank on each NUMA node. Those without a GPU take what their socket has left. */
    {"dgx_a100.xml", 8, {0x3, 0xc, 0x30, 0xc0, 0x300, 0xc00, 0x3000, 0xc000}, "12305674"},
    /* Two ranks on each node that has GPUs. */
    {"dgx_a100.xml", 8, {0x4, 0x8, 0x40, 0x80, 0x400, 0x800, 0x4000, 0x8000}, "23016745"},
    /* The first 8 cores, which are all on one socket. */
    {"dgx_a100.xml", 8, {0x1, 0x2, 0x4, 0x8, 0x10, 0x20, 0x40, 0x80}, "45236701"},
    /* Sockets in turn, and one after the other. */
    {"dgx_a100.xml", 8, {0xff, 0xff00, 0xff, 0xff00, 0xff, 0xff00, 0xff, 0xff00}, "04152637"},
    {"dgx_a100.xml", 8, {0xff, 0xff, 0xff, 0xff, 0xff00, 0xff00, 0xff00, 0xff00}, "01234567"},
    /* Fewer ranks than GPUs: on two nodes each, and all on one node. */
    {"dgx_a100.xml", 8, {0xf, 0xf0, 0xf00, 0xf000}, "2064"},
    {"dgx_a100.xml", 8, {0xc00, 0xc00, 0xc00, 0xc00, 0xc00}, "67450"},
    /* An unbound rank does not take a bound rank's GPU. */
    {"dgx_a100.xml", 8, {0xffff, 0xc0, 0xc0}, "201"},
    {"epyc.xml", 4, {0xf, 0xf0, 0xf00, 0xf000}, "3210"},
    {"epyc.xml", 4, {0x1, 0x2, 0x4, 0x8}, "3012"},
    {"epyc.xml", 4, {0x1, 0x2, 0x10, 0x20}, "3021"},
    /* The ranks above one for each GPU stay near. */
    {"epyc.xml", 4, {0x1, 0x2, 0x4, 0x10, 0x20, 0x40}, "330221"},
};

START_TEST(every_gpu_is_used_before_one_is_shared)
{
    use_machine(placements[_i].machine, placements[_i].gpu_count);
    ck_assert_str_eq(run_job((int)strlen(placements[_i].gpus), placements[_i].cpus, false),
                     placements[_i].gpus);
}
END_TEST

START_TEST(any_binding_loads_the_gpus_evenly)
{
    const int ranks = 1 + 2 * _i;
    unsigned cpus[MOST_RANKS] = {0}, seed = (unsigned)_i;
    int load[8] = {0};
    use_machine("dgx_a100.xml", 8);
    for (int rank = 0; rank < ranks; rank++)
        cpus[rank] = (1U + (unsigned)rand_r(&seed) % 7) << rand_r(&seed) % (_i % 2 ? 6 : 14);
    const char *gpus = run_job(ranks, cpus, false);
    for (int rank = 0; rank < ranks; rank++) {
        ck_assert_msg(gpus[rank] >= '0' && gpus[rank] < '8', "%s", gpus);
        load[gpus[rank] - '0']++;
    }
    for (int gpu = 0; gpu < 8; gpu++)
        ck_assert_msg(load[gpu] >= ranks / 8 && load[gpu] <= (ranks + 7) / 8, "%s", gpus);
}
END_TEST

START_TEST(ranks_that_see_different_gpus_take_them_in_turn)
{
    use_machine("epyc.xml", 2);
    ck_assert_str_eq(run_job(4, (unsigned[]){0xf00, 0xf00, 0xf, 0xf}, true), "0101");
}
END_TEST

START_TEST(ranks_that_cannot_meet_take_the_gpus_in_turn)
{
    gpmpi_message visible = {0};
    gpmpi_message why = {0};
    use_machine("epyc.xml", 4);
    become_rank(getpid(), 0, 2, 0xf);
    if (_i == 1)
        unsetenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    ck_assert(gpmpi_bind_choose(20, &visible, &why));
    ck_assert_str_eq(visible.text, "0");
    ASSERT_HAS(why.text, _i == 1 ? "how many ranks" : "2 ranks have not all met");
}
END_TEST

START_TEST(reads_slurms_list_of_sizes)
{
    static const uint32_t sizes[] = {4, 4, 3, 12, 12, 12};
    static const char *const invalid[] = {"2", "4(2)", "4(x)", "x", "-4", "99999999999"};
    gpmpi_local_rank local;
    gpmpi_message why = {0};
    clearenv();
    setenv("SLURM_LOCALID", "2", 1);
    setenv("SLURM_STEP_TASKS_PER_NODE", "4(x2),3,12(x3)", 1);
    for (int node = 0; node <= COUNT(sizes); node++) {
        set_number("SLURM_NODEID", node);
        ck_assert(gpmpi_local_rank_find(&local, &why) == (node < COUNT(sizes)));
        ck_assert(node == COUNT(sizes) || (local.rank == 2 && local.size == sizes[node]));
    }
    ASSERT_HAS(why.text, "does not count local rank 2");
    setenv("SLURM_NODEID", "0", 1);
    for (int i = 0; i < COUNT(invalid); i++) {
        setenv("SLURM_STEP_TASKS_PER_NODE", invalid[i], 1);
        ck_assert_msg(!gpmpi_local_rank_find(&local, &why), "%s", invalid[i]);
    }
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
    tcase_add_loop_test(tests, every_gpu_is_used_before_one_is_shared, 0, COUNT(placements));
    tcase_add_loop_test(tests, any_binding_loads_the_gpus_evenly, 0, 10);
    tcase_add_test(tests, ranks_that_see_different_gpus_take_them_in_turn);
    tcase_add_loop_test(tests, ranks_that_cannot_meet_take_the_gpus_in_turn, 0, 2);
    tcase_add_test(tests, reads_slurms_list_of_sizes);
    tcase_add_test(tests, the_users_list_names_the_gpu);
    return run_case("topo", tests);
}
