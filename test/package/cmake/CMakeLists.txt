# A user's project, for test/package/install. It lists MPI before gpmpi, which must still work.
cmake_minimum_required(VERSION 3.19)
project(user ${LANGUAGE})
find_package(MPI REQUIRED)
find_package(gpmpi ${WANTED} REQUIRED)
add_executable(user ${SOURCE})
set_source_files_properties(${SOURCE} PROPERTIES LANGUAGE ${LANGUAGE})
target_link_libraries(user MPI::MPI_${LANGUAGE} gpmpi::gpmpi)
