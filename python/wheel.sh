# Lays out a build as it is in the wheel's package `gpmpi`. Source it after scripts/lib.sh.
# shellcheck shell=bash

# add_build BUILD NAME FILES: builds in the configured folder BUILD, and copies the result to
# FILES/lib/gpmpi/NAME. One gpmpi-run serves all builds.
add_build() {
    local build=$1 folder=$3/lib/gpmpi/$2
    build_in "$build" libgpmpi.la src/tools/gpmpi-{run,info} src/tools/bench/gpmpi-bench
    mkdir -p "$folder" "$3/bin" "$3/include"
    install -s "$build"/{.libs/libgpmpi.so,src/tools/gpmpi-info,src/tools/bench/.libs/gpmpi-bench} \
        "$folder"
    install -s "$build/src/tools/gpmpi-run" "$3/bin"
    # shellcheck disable=SC2154 # scripts/lib.sh sets top
    install -m 644 "$top/include/gpmpi.h" "$3/include"
    # gpmpi-bench is started with both of its libraries preloaded.
    patchelf --remove-rpath "$folder/gpmpi-bench"
}
