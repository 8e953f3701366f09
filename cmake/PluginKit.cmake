# What a plugin is built with: dptrain.h, libdptrain, and the files by which build tools find them.
include(CMakePackageConfigHelpers)

# Without dp_flags, whose sanitizers would then be needed by whatever links it.
add_library(dp_plugin_kit STATIC trainer/api/libdptrain.c)
set_target_properties(dp_plugin_kit PROPERTIES OUTPUT_NAME dptrain EXPORT_NAME dptrain)
target_compile_options(dp_plugin_kit PRIVATE ${warnings} ${c_warnings})
target_include_directories(dp_plugin_kit PRIVATE ${PROJECT_SOURCE_DIR}
                           INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/trainer/api>
                                     $<INSTALL_INTERFACE:include>)

write_basic_package_version_file(dptrain-config-version.cmake COMPATIBILITY AnyNewerVersion)
configure_file(packaging/dptrain.pc.in dptrain.pc @ONLY)

install(TARGETS dp_plugin_kit EXPORT dptrain DESTINATION lib)
install(FILES trainer/api/dptrain.h DESTINATION include)
install(EXPORT dptrain NAMESPACE dptrain:: FILE dptrain-config.cmake DESTINATION lib/cmake/dptrain)
install(FILES ${PROJECT_BINARY_DIR}/dptrain-config-version.cmake DESTINATION lib/cmake/dptrain)
install(FILES ${PROJECT_BINARY_DIR}/dptrain.pc DESTINATION lib/pkgconfig)
install(DIRECTORY examples DESTINATION share/dptrain)

# So that the example is compiled with our warnings, and analysed.
if(DPTRAIN_TESTS)
  add_library(dp_example_plugin MODULE examples/residual-mlp/residual-mlp.c)
  target_compile_options(dp_example_plugin PRIVATE ${warnings} ${c_warnings})
  target_link_libraries(dp_example_plugin PRIVATE dp_plugin_kit)
endif()
