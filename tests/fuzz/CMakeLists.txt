# tests/fuzz/run configures this folder alone, with clang. The main build only compiles the
# targets, so that they stay in step with the code.
cmake_minimum_required(VERSION 3.22)
set(targets json_lines model_config rows safetensors split_pattern text token_file tokenizer_files)

if(TARGET dp_trainer)
  list(TRANSFORM targets APPEND .c)
  add_library(fuzz_targets OBJECT ${targets} support.c)
  target_link_libraries(fuzz_targets PRIVATE dp_trainer)
  return()
endif()

project(dptrain_fuzz LANGUAGES C)
set(CMAKE_C_STANDARD 11)
set(root ${PROJECT_SOURCE_DIR}/../..)
include_directories(${root})
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined
                    -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)

# Only what the parsers need, which leaves out MPI and the back ends.
add_library(parsers STATIC support.c)
function(add_sources folder)
  list(TRANSFORM ARGN REPLACE ".+" "${root}/${folder}/\\0.c")
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  target_sources(parsers PRIVATE ${sources})
endfunction()
add_sources(common *)
add_sources(kernels device ops/workspace)
add_sources(trainer batch formats/* graph/* graph/ops/* remote/hub/cache tokenizer/*)
add_sources(trainer/data corpus reader sampler split */*)
add_sources(trainer/models *config* family mlp model)
add_sources(trainer/pretrained safetensors* weight_files)
target_link_libraries(parsers PUBLIC csv jansson m pcre2-8 utf8proc xxhash z)

foreach(target ${targets})
  add_executable(${target} ${target}.c)
  target_link_libraries(${target} PRIVATE parsers)
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY targets)
endforeach()
