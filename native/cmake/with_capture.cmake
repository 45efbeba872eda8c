# The NVTX tool that `tracekit run` names in NVTX_INJECTION64_PATH. It sits beside the library.
include(${CMAKE_CURRENT_LIST_DIR}/nvtx.cmake)
if(NOT NVTX_INCLUDE_DIR)
  return()
endif()

file(GLOB capture_sources CONFIGURE_DEPENDS capture/*.c)
add_library(tracekit_capture MODULE ${capture_sources})
target_include_directories(tracekit_capture SYSTEM PRIVATE ${NVTX_INCLUDE_DIR})
target_link_libraries(tracekit_capture PRIVATE tracekit Threads::Threads)
# Other modules keep its handles after the one that loaded it has gone.
target_link_options(tracekit_capture PRIVATE LINKER:-z,nodelete LINKER:--no-undefined)
set_target_properties(tracekit_capture PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS tracekit_capture LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
