/* Predicts whether another MPI_Isend or MPI_Irecv will follow a post at once, from what followed
 * the program's earlier posts. Only one thread may ever call these. */
#ifndef GPMPI_P2P_HISTORY_H
#define GPMPI_P2P_HISTORY_H

#include "p2p/message.h"

typedef struct gpmpi_prediction {
    bool follows;     /* this post has followed the last one at once */
    bool is_followed; /* the next one will probably follow it so */
} gpmpi_prediction;

/* Call the first as a post begins, and the second as it returns. */
gpmpi_prediction gpmpi_history_begin_post(const gpmpi_p2p_call *call);
void gpmpi_history_end_post(bool is_deferred);

#endif
