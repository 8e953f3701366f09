# dp_flags carries what every target of ours is compiled with.
add_library(dp_flags INTERFACE)
target_include_directories(dp_flags INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_definitions(dp_flags INTERFACE $<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)

# Functions in tables share a signature, so many leave a parameter unused.
set(warnings -Wall -Wextra -Wshadow -Wformat=2 -Wundef -Wvla -Wno-unused-parameter)
set(c_warnings -Wconversion -Wstrict-prototypes -Wmissing-prototypes -Wno-missing-field-initializers)
if(DPTRAIN_WERROR)
  list(APPEND warnings -Werror)
endif()
target_compile_options(dp_flags INTERFACE "$<$<COMPILE_LANGUAGE:C,CXX>:${warnings}>"
                                          "$<$<COMPILE_LANGUAGE:C>:${c_warnings}>")

if(DPTRAIN_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g)
  # -O1 compiles in a third of the time, and optimises fewer faults away.
  target_compile_options(dp_flags INTERFACE "$<$<COMPILE_LANGUAGE:C>:${sanitizers};-O1>")
  target_link_options(dp_flags INTERFACE ${sanitizers})
endif()
