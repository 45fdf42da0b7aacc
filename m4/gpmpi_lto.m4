dnl GPMPI_CHECK_LTO sets LTO_CFLAGS, for the library's sources and its link, and NO_LTO_LDFLAGS.
dnl
dnl A message passes through many small functions in many files, so link-time optimisation saves a
dnl small halo exchange about a tenth of its time. The objects hold ordinary code too. The tools and
dnl the unit tests link that, since optimising it again for each would take minutes.
AC_DEFUN([GPMPI_CHECK_LTO], [
AC_ARG_ENABLE([lto],
    [AS_HELP_STRING([--disable-lto],
        [no link-time optimisation (default: on if CFLAGS has -O2 or -O3, and the compiler can)])],
    [],
    [AS_CASE([" $CFLAGS "], [*" -O2 "* | *" -O3 "*], [enable_lto=auto], [enable_lto=no])])
AS_IF([test "$enable_lto" != no], [
    AC_MSG_CHECKING([for link-time optimisation])
    gpmpi_saved_cflags=$CFLAGS
    CFLAGS="$CFLAGS -Werror -flto=auto -ffat-lto-objects"
    AC_LINK_IFELSE([AC_LANG_SOURCE([[int main(void) { return 0; }]])],
        [gpmpi_have_lto=yes LTO_CFLAGS='-flto=auto -ffat-lto-objects' NO_LTO_LDFLAGS=-fno-lto],
        [gpmpi_have_lto=no])
    CFLAGS=$gpmpi_saved_cflags
    AC_MSG_RESULT([$gpmpi_have_lto])
    AS_IF([test "$enable_lto$gpmpi_have_lto" = yesno],
        [AC_MSG_ERROR([$CC does not take -flto=auto -ffat-lto-objects: leave out --enable-lto])])])
AC_SUBST([LTO_CFLAGS])
AC_SUBST([NO_LTO_LDFLAGS])
])
