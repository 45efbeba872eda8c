# Finds the NVTX3 headers and sets NVTX_INCLUDE_DIR, the folder that holds nvtx3/. It is false if
# there are none. A part that needs it may include this file first.
include_guard(GLOBAL)

# The counters extension is the newest part that is used; it came with CUDA 13.
set(nvtx_header nvtx3/nvToolsExtCounters.h)

if(SKBUILD AND NOT NVTX_INCLUDE_DIR)
  # Not cached: pip makes a new build environment each time.
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "from importlib.metadata import distribution; \
print(distribution('nvidia-nvtx').locate_file('nvidia/cu13/include'), end='')"
    OUTPUT_VARIABLE NVTX_INCLUDE_DIR ERROR_QUIET)
  if(NOT NVTX_INCLUDE_DIR)
    message(FATAL_ERROR "The build requirement nvidia-nvtx is not installed; see pyproject.toml.")
  endif()
endif()
find_path(NVTX_INCLUDE_DIR ${nvtx_header} PATHS /usr/local/cuda/include
          DOC "The folder that holds nvtx3/")

if(NOT NVTX_INCLUDE_DIR)
  message(WARNING "No NVTX headers were found, so this build has no NVTX backend and cannot capture "
                  "NVTX. All else works. To have both, pass -DNVTX_INCLUDE_DIR=FOLDER, the folder "
                  "that holds ${nvtx_header} (CUDA 13 or later; see docs/c.md).")
  target_compile_definitions(tracekit PRIVATE TRACEKIT_WITHOUT_NVTX)
elseif(NOT EXISTS ${NVTX_INCLUDE_DIR}/${nvtx_header})
  message(FATAL_ERROR "NVTX_INCLUDE_DIR is ${NVTX_INCLUDE_DIR}, which does not hold ${nvtx_header}. "
                      "Give the absolute path of the include folder of CUDA 13 or later.")
else()
  target_include_directories(tracekit SYSTEM PRIVATE ${NVTX_INCLUDE_DIR})
endif()
