check_PROGRAMS += test/unit/test_report test/unit/test_rules test/unit/test_settings \
	test/unit/test_topo test/unit/test_units

test_unit_test_report_SOURCES = test/unit/test_report.c test/unit/util_support.c
test_unit_test_report_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_report_LDFLAGS = $(PLAIN_LINK)
test_unit_test_report_LDADD = $(UNIT_LIBS)

test_unit_test_rules_SOURCES = test/unit/test_rules.c test/unit/util_support.c test/fuzz/rules.c
test_unit_test_rules_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_rules_LDFLAGS = $(PLAIN_LINK)
test_unit_test_rules_LDADD = $(UNIT_LIBS)

test_unit_test_settings_SOURCES = test/unit/test_settings.c test/unit/util_support.c
test_unit_test_settings_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_settings_LDFLAGS = $(PLAIN_LINK)
test_unit_test_settings_LDADD = $(UNIT_LIBS)

test_unit_test_topo_SOURCES = test/unit/test_topo.c test/unit/util_support.c $(bind_sources)
test_unit_test_topo_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_topo_LDFLAGS = $(PLAIN_LINK)
test_unit_test_topo_LDADD = $(UNIT_LIBS)

test_unit_test_units_SOURCES = test/unit/test_units.c test/unit/util_support.c
test_unit_test_units_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_units_LDFLAGS = $(PLAIN_LINK)
test_unit_test_units_LDADD = $(UNIT_LIBS)
