libgpmpi_core_la_SOURCES += \
	src/backend/staged/p2p.c src/backend/staged/p2p.h \
	src/backend/staged/p2p_pack.c \
	src/backend/staged/p2p_parcel.c src/backend/staged/p2p_parcel.h \
	src/backend/staged/p2p_reach.c
