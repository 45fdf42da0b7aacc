libgpmpi_core_la_SOURCES += \
	src/select/agreement.c \
	src/select/message.c \
	src/select/select.c \
	src/select/strategy.c \
	src/select/thresholds.c \
	src/select/window.c
