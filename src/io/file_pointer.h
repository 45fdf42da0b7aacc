/* Keeps a file's individual pointer right while nonblocking collectives are pending.
 *
 * If ROMIO finds that the ranks' accesses do not interleave, it serves such a call independently.
 * It finds that only when the request is tested, and then sets the pointer back to where the call
 * left it. That undoes every later move, so the next write overwrites an earlier one. gpmpi's empty
 * calls and pieces can cause that in a program whose own calls would not, on any of its ranks.
 *
 * So if the pointer moves while a collective is pending, gpmpi saves its position, and restores it
 * before each later use. */
#ifndef GPMPI_IO_FILE_POINTER_H
#define GPMPI_IO_FILE_POINTER_H

#include "io/file.h"

/* Call this before the library uses the pointer. Returns whether the caller must call
 * gpmpi_file_save_pointer if it moves the pointer. */
bool gpmpi_file_restore_pointer(gpmpi_file *file);

/* `call` is the read or write that has succeeded in moving the pointer, or NULL for anything else.
 */
void gpmpi_file_save_pointer(gpmpi_file *file, const gpmpi_io_call *call);

#endif
