dist_man_MANS += man/gpmpi.7 man/gpmpi-info.1 man/gpmpi-run.1 man/gpmpi.3 \
	man/gpmpi_available.3 man/gpmpi_backend_name.3 man/gpmpi_call_count.3 man/gpmpi_last_route.3 \
	man/gpmpi_release_caches.3 man/gpmpi_version.3
