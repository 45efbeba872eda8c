# What lets other projects find the library: a CMake package and, outside a wheel, pkg-config.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tracekit)
install(EXPORT tracekit NAMESPACE tracekit:: FILE tracekitConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(tracekitConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tracekitConfigVersion.cmake DESTINATION ${package_folder})

if(SKBUILD)
  return()
endif()

# A wheel would turn the link into a second copy of the library, with a state of its own.
install(TARGETS tracekit LIBRARY NAMELINK_ONLY)

# Relative to the file itself, so that `cmake --install --prefix` may put it anywhere.
file(RELATIVE_PATH headers_from_library ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(CONFIGURE OUTPUT tracekit.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${libdir}/@headers_from_library@

Name: tracekit
Description: A flight recorder for Python and C/C++ services
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -ltracekit
]])
install(FILES ${PROJECT_BINARY_DIR}/tracekit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
