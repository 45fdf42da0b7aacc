libgpmpi_core_la_SOURCES += \
	src/report/advice.c \
	src/report/report.c \
	src/report/stats.c \
	src/report/summary.c \
	src/report/summary_json.c \
	src/report/summary_text.c \
	src/report/trace.c
