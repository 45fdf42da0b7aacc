# The CMake package. It serves every MPI that gpmpi is installed for in the prefix.
cmake_folder = $(DESTDIR)$(libdir)/cmake/gpmpi
cmake_files = gpmpi-config.cmake gpmpi-config-version.cmake

install-data-local:
	$(MKDIR_P) '$(cmake_folder)'
	for file in $(cmake_files); do \
	    sed -e 's|[@]libdir@|$(libdir)|; s|[@]includedir@|$(includedir)|' \
	        -e 's|[@]PACKAGE_VERSION@|$(PACKAGE_VERSION)|' \
	        $(srcdir)/cmake/$$file.in >'$(cmake_folder)'/$$file && \
	    chmod 644 '$(cmake_folder)'/$$file || exit; done

uninstall-local:
	for file in $(cmake_files); do rm -f '$(cmake_folder)'/$$file; done
