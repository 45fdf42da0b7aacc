libgpmpi_core_la_SOURCES += \
	src/core/request.c src/core/request.h src/core/request_private.h \
	src/core/request_claims.c src/core/request_claims.h \
	src/core/request_complete.c \
	src/core/request_error.c \
	src/core/request_handle.c \
	src/core/request_orphan.c \
	src/core/request_table.c
