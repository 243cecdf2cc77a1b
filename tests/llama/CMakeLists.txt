# The plug-in itself needs no ggml to build. With one, ctest tries it there.
find_package(ggml CONFIG QUIET)
if(NOT TARGET ggml::ggml-cpu)
  message(STATUS "Leaving out the plug-in's test, which needs ggml-cpu (set ggml_ROOT to its prefix)")
  return()
endif()

foreach(name graphs attention_graphs)
  add_executable(test_llama_${name} ${name}.c layers.c)
  target_include_directories(test_llama_${name} SYSTEM PRIVATE ${CMOCKA_INCLUDE_DIR})
  target_link_libraries(test_llama_${name} PRIVATE ggml::ggml-cpu ${CMOCKA_LIBRARIES} m ${CMAKE_DL_LIBS})
  set_target_properties(test_llama_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME llama_${name} COMMAND moeops-llama $<TARGET_FILE:test_llama_${name}>)
endforeach()

# The Python tests build these for each host. Here they are only given flags, for clang-tidy.
add_library(llama_logits OBJECT EXCLUDE_FROM_ALL logits.c rpc_server.c)
target_compile_definitions(llama_logits PRIVATE _POSIX_C_SOURCE=200809L)
target_link_libraries(llama_logits PRIVATE ggml::ggml-cpu)
