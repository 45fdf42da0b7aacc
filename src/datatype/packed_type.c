/* Builds and frees packed types: MPI datatypes with the signature of a given type, but no gaps.
 *
 * A layout may be freed in an attribute callback inside the MPI library, where it is not safe to
 * free a datatype. So its packed type is only moved to the `retired` list. That list is freed when
 * the next packed type is built, or when gpmpi finishes. */
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "datatype/layout_private.h"
#include "runtime/real.h"
#include "util/arith.h"

/* How the values of predefined types lie in an array of a packed type. */
typedef struct alignment {
    uint64_t largest; /* the size of the largest value */
    bool broken;      /* some value's offset is not a multiple of its size */
} alignment;

typedef struct gpmpi_packed_type {
    LIST_ENTRY(gpmpi_packed_type) link;
    gpmpi_layout *owner; /* NULL once retired */
    MPI_Datatype type;
    MPI_Datatype send_type; /* MPI_DATATYPE_NULL if `type` serves for sends too */
    alignment alignment;
} gpmpi_packed_type;

LIST_HEAD(packed_type_list, gpmpi_packed_type);

/* Guards both lists, and stores to a layout's `packed_type`. It is never held across an MPI
 * call. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct packed_type_list live, retired;

/* One member of a packed type that is being built: `count` elements of `type`, which has no gaps.
 * The member does not own `type`. */
typedef struct member {
    MPI_Datatype type;
    uint64_t count, size; /* size of one element */
    alignment alignment;
} member;

static void free_type(MPI_Datatype *type)
{
    if (*type != MPI_DATATYPE_NULL)
        PMPI_Type_free(type);
}

/* Counts past INT_MAX are built from chunks, since not every MPI has large-count constructors. */
static int make_contiguous(member m, MPI_Datatype *made)
{
    const uint64_t chunk = UINT64_C(1) << 30;
    if (m.count <= INT_MAX)
        return PMPI_Type_contiguous((int)m.count, m.type, made);

    MPI_Datatype one = MPI_DATATYPE_NULL;
    MPI_Datatype types[2] = {MPI_DATATYPE_NULL, m.type};
    const int lengths[2] = {1, (int)(m.count % chunk)};
    const MPI_Aint offsets[2] = {0, (MPI_Aint)(m.count / chunk * chunk * m.size)};
    int code = PMPI_Type_contiguous((int)chunk, m.type, &one);
    if (code == MPI_SUCCESS)
        code =
            make_contiguous((member){one, m.count / chunk, chunk * m.size, m.alignment}, &types[0]);
    if (code == MPI_SUCCESS)
        code = PMPI_Type_create_struct(lengths[1] ? 2 : 1, lengths, offsets, types, made);
    free_type(&one);
    free_type(&types[0]);
    return code;
}

static gpmpi_status make_struct(const member *members, size_t count, MPI_Datatype *made)
{
    int *lengths = calloc(count, sizeof(int));
    MPI_Aint *offsets = calloc(count, sizeof(MPI_Aint));
    MPI_Datatype *types = calloc(count, sizeof(MPI_Datatype));
    gpmpi_status status = lengths && offsets && types ? GPMPI_OK : GPMPI_ERR_MEMORY;

    size_t filled = 0;
    for (uint64_t offset = 0; filled < count && status == GPMPI_OK; filled++) {
        member m = members[filled];
        offsets[filled] = (MPI_Aint)offset;
        offset += m.count * m.size;
        lengths[filled] = m.count > INT_MAX ? 1 : (int)m.count;
        types[filled] = m.count > INT_MAX ? MPI_DATATYPE_NULL : m.type;
        if (m.count > INT_MAX)
            status = gpmpi_layout_mpi_status(make_contiguous(m, &types[filled]));
    }
    if (status == GPMPI_OK)
        status = gpmpi_layout_mpi_status(
            PMPI_Type_create_struct((int)count, lengths, offsets, types, made));
    for (size_t i = 0; i < filled; i++) {
        if (members[i].count > INT_MAX)
            free_type(&types[i]);
    }
    free(lengths);
    free(offsets);
    free(types);
    return status;
}

/* Sets `m` to a member that holds `bytes` bytes of `type`. If the type is made of a single
 * predefined type, the member uses that one, so the derived type needs no packed type of its
 * own. */
static gpmpi_status member_of(gpmpi_layout *layout, MPI_Datatype type, uint64_t bytes, member *m)
{
    gpmpi_status status = GPMPI_OK;
    if (layout->basic != MPI_DATATYPE_NULL) {
        type = layout->basic;
        status = gpmpi_layout_get_nested(type, &(gpmpi_effort){0}, &layout);
    }
    if (status != GPMPI_OK)
        return status;
    *m = (member){MPI_DATATYPE_NULL, bytes / layout->size, layout->size, {layout->size, false}};
    status = gpmpi_layout_packed_type(layout, type, &m->type);
    if (status == GPMPI_OK && !(layout->predefined && layout->dense))
        m->alignment = atomic_load(&layout->packed_type)->alignment;
    return status;
}

static alignment alignment_of(const member *members, size_t count)
{
    alignment whole = {1, false};
    uint64_t offset = 0;
    for (const member *m = members; m < members + count; m++) {
        whole.largest = gpmpi_max(whole.largest, m->alignment.largest);
        whole.broken |= m->alignment.broken || offset % m->alignment.largest != 0;
        offset += m->count * m->size;
    }
    whole.broken |= offset % whole.largest != 0;
    return whole;
}

/* Lists the members of the packed type, merging neighbours of one type. A struct has a member for
 * each nonempty block. Every other constructor just repeats its one nested type, up to `size`
 * bytes. */
static gpmpi_status list_members(const gpmpi_contents *c, uint64_t size, member *members,
                                 size_t *count)
{
    const bool is_struct = c->combiner == MPI_COMBINER_STRUCT;
    for (size_t i = 0; i < c->types; i++) {
        if (is_struct && c->arg[1 + i] == 0)
            continue;
        gpmpi_layout *old = NULL;
        gpmpi_status status = gpmpi_layout_get_nested(c->type[i], &(gpmpi_effort){0}, &old);
        if (status != GPMPI_OK)
            return status;
        if (old->size == 0)
            continue;
        member m;
        status =
            member_of(old, c->type[i], is_struct ? (uint64_t)c->arg[1 + i] * old->size : size, &m);
        if (status != GPMPI_OK)
            return status;
        if (*count > 0 && members[*count - 1].type == m.type)
            members[*count - 1].count += m.count;
        else
            members[(*count)++] = m;
    }
    return GPMPI_OK;
}

/* Builds the packed form of a derived type that contains more than one predefined type. */
static gpmpi_status make_mixed(MPI_Datatype type, uint64_t size, MPI_Datatype *made,
                               alignment *aligned)
{
    gpmpi_contents contents;
    gpmpi_status status = gpmpi_contents_get(type, &contents);
    if (status != GPMPI_OK)
        return status;
    size_t count = 0;
    member *members = calloc(contents.types, sizeof *members);
    status = members ? list_members(&contents, size, members, &count) : GPMPI_ERR_MEMORY;
    if (status == GPMPI_OK)
        *aligned = alignment_of(members, count);
    if (status == GPMPI_OK && count > 1)
        status = count <= INT_MAX ? make_struct(members, count, made) : GPMPI_ERR_LIMIT;
    else if (status == GPMPI_OK)
        status = gpmpi_layout_mpi_status(make_contiguous(members[0], made));
    free(members);
    gpmpi_contents_free(&contents);
    return status;
}

/* Builds a type with the right signature and offsets. MPI may have padded its extent, which the
 * caller corrects. */
static gpmpi_status make_packed(gpmpi_layout *layout, MPI_Datatype type, MPI_Datatype *made,
                                alignment *aligned)
{
    *aligned = (alignment){1, false};
    if (layout->size == 0)
        return gpmpi_layout_mpi_status(PMPI_Type_contiguous(0, MPI_BYTE, made));
    if (layout->predefined) {
        MPI_Datatype value = gpmpi_layout_pair_value(layout->basic);
        if (value == MPI_DATATYPE_NULL)
            return gpmpi_layout_mpi_status(PMPI_Type_dup(type, made));
        const uint64_t bytes = layout->size - sizeof(int);
        const member pair[2] = {{value, 1, bytes, {bytes, false}},
                                {MPI_INT, 1, sizeof(int), {sizeof(int), false}}};
        *aligned = alignment_of(pair, 2);
        return make_struct(pair, 2, made);
    }
    if (layout->basic == MPI_DATATYPE_NULL)
        return make_mixed(type, layout->size, made, aligned);
    member m;
    const gpmpi_status status = member_of(layout, type, layout->size, &m);
    if (status != GPMPI_OK)
        return status;
    *aligned = m.alignment;
    return gpmpi_layout_mpi_status(make_contiguous(m, made));
}

/* Gives `*type` the extent `bytes`, and commits the result. It frees `*type`, even on failure. */
static gpmpi_status resize_and_commit(MPI_Datatype *type, uint64_t bytes, MPI_Datatype *made)
{
    int code = PMPI_Type_create_resized(*type, 0, (MPI_Aint)bytes, made);
    if (code == MPI_SUCCESS)
        code = PMPI_Type_commit(made);
    free_type(type);
    return gpmpi_layout_mpi_status(code);
}

#ifdef MPICH_NUMVERSION
#define MPICH_BEFORE(number) (MPICH_NUMVERSION < (number))
#else
#define MPICH_BEFORE(number) false
#endif

/* UCX cuts a contiguous message into fragments at multiples of 8 or 16 bytes. Before version 4.2,
 * MPICH over UCX cannot unpack a fragment that ends within a value, and reports truncation.
 * Before version 5, MPICH's own shared memory has the same fault with a pair such as
 * MPI_DOUBLE_INT, which it takes for one value. */
static bool loses_split_values(const gpmpi_layout *layout)
{
    if (gpmpi_layout_pair_value(layout->basic) != MPI_DATATYPE_NULL)
        return MPICH_BEFORE(50000000);
    return MPICH_BEFORE(40200000) && gpmpi_real_version_has("ch4:ucx");
}

bool gpmpi_layout_may_lose_values(const gpmpi_layout *layout)
{
    const gpmpi_layout *basic = gpmpi_layout_predefined(layout->basic);
    return !layout->dense && (!basic || !basic->dense) && loses_split_values(layout);
}

/* If MPICH takes the sender's type for noncontiguous, it fills the fragments itself, and ends each
 * after a whole value. So this builds such a type that still has no gaps: MPICH remembers that an
 * inner type had padding. It treats a pair such as MPI_DOUBLE_INT as one value, so a type made of
 * pairs must name them, which is possible if all their padding is at the end. Sends are then as
 * slow as those of the original type from host memory. */
static gpmpi_status make_send_type(const gpmpi_layout *layout, gpmpi_packed_type *packed)
{
    const gpmpi_layout *pair = gpmpi_layout_predefined(layout->basic);
    MPI_Datatype inner = MPI_DATATYPE_NULL, tight = MPI_DATATYPE_NULL;
    int code = MPI_SUCCESS;
    if (pair && (uint64_t)pair->true_ub == pair->size) {
        code = PMPI_Type_create_resized(layout->basic, 0, (MPI_Aint)pair->size, &tight);
        const member pairs = {tight, layout->size / pair->size, pair->size, packed->alignment};
        if (code == MPI_SUCCESS)
            code = make_contiguous(pairs, &inner);
        free_type(&tight);
    } else {
        code = PMPI_Type_create_resized(packed->type, 0, (MPI_Aint)layout->size + 1, &inner);
    }
    return code == MPI_SUCCESS ? resize_and_commit(&inner, layout->size, &packed->send_type)
                               : GPMPI_ERR_MPI;
}

static gpmpi_status make_types(gpmpi_layout *layout, MPI_Datatype type, gpmpi_packed_type *packed)
{
    MPI_Datatype padded = MPI_DATATYPE_NULL;
    gpmpi_status status = make_packed(layout, type, &padded, &packed->alignment);
    if (status == GPMPI_OK)
        status = resize_and_commit(&padded, layout->size, &packed->type);
    free_type(&padded);
    if (status == GPMPI_OK && packed->alignment.broken && !layout->dense &&
        loses_split_values(layout))
        status = make_send_type(layout, packed);
    return status;
}

static void retire_locked(gpmpi_packed_type *packed_type)
{
    atomic_store(&packed_type->owner->packed_type, NULL);
    packed_type->owner = NULL;
    LIST_REMOVE(packed_type, link);
    LIST_INSERT_HEAD(&retired, packed_type, link);
}

static void free_packed_type(gpmpi_packed_type *packed_type)
{
    free_type(&packed_type->type);
    free_type(&packed_type->send_type);
    free(packed_type);
}

static void free_retired(void)
{
    pthread_mutex_lock(&lock);
    gpmpi_packed_type *next = LIST_FIRST(&retired);
    LIST_INIT(&retired);
    pthread_mutex_unlock(&lock);
    while (next) {
        gpmpi_packed_type *packed_type = next;
        next = LIST_NEXT(packed_type, link);
        free_packed_type(packed_type);
    }
}

static gpmpi_status build(gpmpi_layout *layout, MPI_Datatype type)
{
    free_retired();
    gpmpi_packed_type *packed_type = malloc(sizeof *packed_type);
    if (!packed_type)
        return GPMPI_ERR_MEMORY;
    *packed_type = (gpmpi_packed_type){
        .owner = layout, .type = MPI_DATATYPE_NULL, .send_type = MPI_DATATYPE_NULL};
    gpmpi_status status = make_types(layout, type, packed_type);

    pthread_mutex_lock(&lock);
    bool keep = status == GPMPI_OK && !atomic_load(&layout->packed_type);
    if (keep) {
        LIST_INSERT_HEAD(&live, packed_type, link);
        atomic_store(&layout->packed_type, packed_type);
    }
    pthread_mutex_unlock(&lock);
    if (!keep)
        free_packed_type(packed_type);
    return status;
}

gpmpi_status gpmpi_layout_packed_type(gpmpi_layout *layout, MPI_Datatype type,
                                      MPI_Datatype *packed_type)
{
    if (layout->predefined && layout->dense) {
        *packed_type = layout->basic;
        return GPMPI_OK;
    }
    gpmpi_status status = atomic_load(&layout->packed_type) ? GPMPI_OK : build(layout, type);
    if (status == GPMPI_OK)
        *packed_type = atomic_load(&layout->packed_type)->type;
    return status;
}

gpmpi_status gpmpi_layout_packed_send_type(gpmpi_layout *layout, MPI_Datatype type,
                                           MPI_Datatype *send_type)
{
    const gpmpi_status status = gpmpi_layout_packed_type(layout, type, send_type);
    const gpmpi_packed_type *packed = atomic_load(&layout->packed_type);
    if (status == GPMPI_OK && packed && packed->send_type != MPI_DATATYPE_NULL)
        *send_type = packed->send_type;
    return status;
}

void gpmpi_packed_type_retire(gpmpi_layout *layout)
{
    pthread_mutex_lock(&lock);
    gpmpi_packed_type *packed_type = atomic_load(&layout->packed_type);
    if (packed_type)
        retire_locked(packed_type);
    pthread_mutex_unlock(&lock);
}

/* This also frees the packed types of datatypes that are still alive, which the MPI library would
 * otherwise report as leaked. */
void gpmpi_packed_type_finish(void)
{
    pthread_mutex_lock(&lock);
    while (!LIST_EMPTY(&live))
        retire_locked(LIST_FIRST(&live));
    pthread_mutex_unlock(&lock);
    free_retired();
}
