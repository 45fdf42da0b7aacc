/* Answers questions about GPU locality from hwloc's topology. */
#include "topo/topo.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

#include <hwloc.h>

#include "util/log.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool tried;
static hwloc_topology_t loaded; /* read-only once loaded, which hwloc allows from many threads */

static hwloc_topology_t load(void)
{
    hwloc_topology_t topology = NULL;
    if (hwloc_topology_init(&topology) != 0)
        return NULL;
    /* PCI devices only: looking for OS devices would make hwloc's plugins initialise CUDA. The x86
     * backend adds nothing that is needed here, and moves the calling thread from core to core. */
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PCI_DEVICE,
                                   HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
#if HWLOC_API_VERSION >= 0x00020100
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
#endif
    if (hwloc_topology_load(topology) == 0)
        return topology;
    GPMPI_INFO("hwloc cannot read this machine's topology (%s): GPU locality is ignored",
               strerror(errno));
    hwloc_topology_destroy(topology);
    return NULL;
}

/* Returns the topology, loading it on the first call, or NULL if hwloc cannot load it. */
static hwloc_topology_t machine(void)
{
    pthread_mutex_lock(&lock);
    if (!tried)
        loaded = load();
    tried = true;
    hwloc_topology_t topology = loaded;
    pthread_mutex_unlock(&lock);
    return topology;
}

/* Returns the package, NUMA domain or machine that the device is attached to, or NULL if it is
 * unknown. */
static hwloc_obj_t home_of(const char *bus_id)
{
    hwloc_topology_t topology = machine();
    hwloc_obj_t device = topology ? hwloc_get_pcidev_by_busidstring(topology, bus_id) : NULL;
    return device ? hwloc_get_non_io_ancestor_obj(topology, device) : NULL;
}

static hwloc_obj_t node_numbered(int node)
{
    hwloc_topology_t topology = node < 0 ? NULL : machine();
    return topology ? hwloc_get_numanode_obj_by_os_index(topology, (unsigned)node) : NULL;
}

/* Returns the CPUs that the thread or process is bound to, for the caller to free, or NULL on
 * failure. `whose` is HWLOC_CPUBIND_THREAD or HWLOC_CPUBIND_PROCESS. */
static hwloc_cpuset_t binding(int whose)
{
    hwloc_topology_t topology = machine();
    hwloc_cpuset_t cpus = topology ? hwloc_bitmap_alloc() : NULL;
    if (cpus && hwloc_get_cpubind(topology, cpus, whose) == 0)
        return cpus;
    hwloc_bitmap_free(cpus);
    return NULL;
}

int gpmpi_topo_numa_node(const char *bus_id)
{
    const struct hwloc_obj *home = home_of(bus_id);
    /* hwloc attaches a device that is equally near all nodes to the root, as in most virtual
     * machines. */
    if (!home || hwloc_bitmap_isequal(home->nodeset, hwloc_get_root_obj(machine())->nodeset))
        return -1;
    return hwloc_bitmap_first(home->nodeset);
}

void gpmpi_topo_place(void *address, size_t bytes, int node)
{
    const struct hwloc_obj *numa = node_numbered(node);
    /* Without HWLOC_MEMBIND_STRICT this is a preference: a full node spills over to the others. */
    if (numa)
        hwloc_set_area_membind(machine(), address, bytes, numa->nodeset, HWLOC_MEMBIND_BIND,
                               HWLOC_MEMBIND_BYNODESET);
}

bool gpmpi_topo_runs_on(int node)
{
    const struct hwloc_obj *numa = node_numbered(node);
    hwloc_cpuset_t cpus = numa ? binding(HWLOC_CPUBIND_THREAD) : NULL;
    const bool within = cpus && hwloc_bitmap_isincluded(cpus, numa->cpuset);
    hwloc_bitmap_free(cpus);
    return within;
}

static uint32_t distance_from(hwloc_const_cpuset_t cpus, const char *bus_id)
{
    hwloc_topology_t topology = machine();
    const struct hwloc_obj *home = home_of(bus_id);
    hwloc_cpuset_t span = hwloc_bitmap_dup(cpus);
    if (!span)
        return 0;
    if (!home)
        home = hwloc_get_root_obj(topology);
    while (home->parent && !hwloc_bitmap_intersects(home->complete_cpuset, cpus))
        home = home->parent;
    hwloc_bitmap_or(span, span, home->complete_cpuset);
    const int weight = hwloc_bitmap_weight(span);
    hwloc_bitmap_free(span);
    return weight > 0 ? (uint32_t)weight : 0;
}

bool gpmpi_topo_distances(const char *const *bus_ids, size_t count, uint32_t *distances)
{
    hwloc_cpuset_t cpus = binding(HWLOC_CPUBIND_PROCESS);
    bool apart = false;
    for (size_t i = 0; i < count; i++) {
        distances[i] = cpus ? distance_from(cpus, bus_ids[i]) : 0;
        apart |= home_of(bus_ids[i]) != home_of(bus_ids[0]);
    }
    hwloc_bitmap_free(cpus);
    return apart;
}

bool gpmpi_topo_cpus(const char *bus_id, char *list, size_t size)
{
    const struct hwloc_obj *home = home_of(bus_id);
    return home && hwloc_bitmap_list_snprintf(list, size, home->cpuset) > 0;
}

void gpmpi_topo_finish(void)
{
    pthread_mutex_lock(&lock);
    if (loaded)
        hwloc_topology_destroy(loaded);
    loaded = NULL;
    tried = false;
    pthread_mutex_unlock(&lock);
}
