libgpmpi_la_SOURCES += \
	src/pmpi/attach.c \
	src/pmpi/caller.c \
	src/pmpi/collectives.c \
	src/pmpi/constructors.c \
	src/pmpi/gpu_query.c \
	src/pmpi/init.c \
	src/pmpi/io.c \
	src/pmpi/ipc_open.c \
	src/pmpi/lifecycle.c \
	src/pmpi/memory_kinds.c \
	src/pmpi/p2p.c \
	src/pmpi/pack.c \
	src/pmpi/partitioned.c \
	src/pmpi/requests.c \
	src/pmpi/rma.c \
	src/pmpi/synchronise.c \
	src/pmpi/tool.c
