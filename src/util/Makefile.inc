libgpmpi_core_la_SOURCES += \
	src/util/clock.h src/util/status.h src/util/thread.h \
	src/util/log.c src/util/log.h \
	src/util/names.c src/util/names.h \
	src/util/report.c src/util/report.h \
	src/util/rules.c src/util/rules.h \
	src/util/settings.c src/util/settings.h \
	src/util/summary.c src/util/summary_json.c src/util/summary_text.c src/util/summary.h \
	src/util/ledger.c src/util/ledger.h \
	src/util/text.c src/util/text.h \
	src/util/trace.c src/util/trace.h \
	src/util/units.c src/util/units.h \
	src/util/version.c
