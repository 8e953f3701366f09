# The CUDA module once more, from the same sources, by the host compiler and against the simulator.
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

file(GLOB simulator_sources CONFIGURE_DEPENDS *.cpp)
add_library(gpusim OBJECT ${simulator_sources})
target_include_directories(gpusim PUBLIC include)
target_include_directories(gpusim SYSTEM PUBLIC ${DP_CUDA_INCLUDES})
target_compile_definitions(gpusim PUBLIC DP_GPUSIM)
target_link_libraries(gpusim PUBLIC dp_flags Threads::Threads)

# The sanitizer flags only make the compiler call the hooks in access.cpp.
set(kernel_sources ${DP_CUDA_SOURCES} planted.cu)
list(FILTER kernel_sources INCLUDE REGEX "\\.cu$")
set(kernel_flags -O2 -fsanitize=thread,alignment -fno-strict-aliasing
                 $<$<CXX_COMPILER_ID:GNU>:--param=tsan-instrument-func-entry-exit=0>)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${kernel_flags}")

add_library(dptrain_gpusim MODULE ${DP_CUDA_SOURCES})
target_link_libraries(dptrain_gpusim PRIVATE gpusim dp_device ${CMAKE_DL_LIBS})
if(NOT DPTRAIN_SANITIZE)
  target_link_options(dptrain_gpusim PRIVATE -Wl,--no-undefined)
endif()

add_executable(gpusim_planted planted.cu)
target_link_libraries(gpusim_planted PRIVATE gpusim)

add_executable(gpusim_two_ranks programs/two_ranks.cpp)
target_link_libraries(gpusim_two_ranks PRIVATE gpusim)
