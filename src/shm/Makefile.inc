libgpmpi_core_la_SOURCES += \
	src/shm/arena.c \
	src/shm/export.c \
	src/shm/import.c \
	src/shm/mailbox.c \
	src/shm/peer_buffer.c \
	src/shm/team.c \
	src/shm/vote.c \
	src/shm/window.c
