libgpmpi_core_la_SOURCES += \
	src/shm/arena.c \
	src/shm/backing.c \
	src/shm/descriptor.c \
	src/shm/export.c \
	src/shm/export_chunks.c \
	src/shm/import.c \
	src/shm/import_shareable.c \
	src/shm/mailbox.c \
	src/shm/peer_buffer.c \
	src/shm/team.c \
	src/shm/vote.c \
	src/shm/window.c
