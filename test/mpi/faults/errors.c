/* Sees what a failing call does: to the error handler, and on standard error. */
#include "faults.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int handler_calls, handler_code;
static int log_file = -1, real_stderr = -1;

/* NOLINTNEXTLINE(readability-non-const-parameter): MPI_Comm_errhandler_function */
static void take_note(MPI_Comm *comm, int *code, ...)
{
    (void)comm;
    handler_calls++;
    handler_code = *code;
}

MPI_Comm new_noting_comm(void)
{
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_errhandler(take_note, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    return comm;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): MPI_Win_errhandler_function */
static void take_note_for_window(MPI_Win *win, int *code, ...)
{
    (void)win;
    take_note(NULL, code);
}

void note_errors_of(MPI_Win win)
{
    MPI_Errhandler handler;
    MPI_Win_create_errhandler(take_note_for_window, &handler);
    MPI_Win_set_errhandler(win, handler);
    MPI_Errhandler_free(&handler);
}

bool expect_class(int code, int class)
{
    const int calls = handler_calls;
    handler_calls = 0;
    return CHECK(test_error_class(code) == class, "the call gave class %d, not %d",
                 test_error_class(code), class) &&
           CHECK(calls == (class != MPI_SUCCESS), "the error handler ran %d times", calls) &&
           CHECK(calls == 0 || test_error_class(handler_code) == class,
                 "the error handler got class %d", test_error_class(handler_code));
}

void log_begin(void)
{
    log_file = memfd_create("log", MFD_CLOEXEC);
    real_stderr = dup(STDERR_FILENO);
    if (log_file < 0 || real_stderr < 0 || dup2(log_file, STDERR_FILENO) < 0)
        test_abort("cannot redirect standard error");
}

const char *log_so_far(void)
{
    static char text[16 * KIB];
    const ssize_t length = pread(log_file, text, sizeof text - 1, 0);
    text[length > 0 ? length : 0] = '\0';
    return text;
}

const char *log_end(void)
{
    const char *text = log_so_far();
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    close(log_file);
    fputs(text, stderr);
    return text;
}

bool expect_text(const char *text, const char *format, ...)
{
    char wanted[256];
    va_list list;
    va_start(list, format);
    vsnprintf(wanted, sizeof wanted, format, list);
    va_end(list);
    return CHECK(strstr(text, wanted) != NULL, "\"%s\" is not in the log: %s", wanted, text);
}
