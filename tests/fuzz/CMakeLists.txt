# The whole build must be instrumented, so configure it with clang and
#   -DCMAKE_C_FLAGS="-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"
if(NOT CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
  message(FATAL_ERROR "MOEOPS_FUZZ needs clang, and -fsanitize=fuzzer-no-link in CMAKE_C_FLAGS")
endif()

# Only the branches of the code under test should steer the search, and tracing the others is slow.
target_compile_options(moeops_test_support PRIVATE -fno-sanitize=fuzzer-no-link)
set_source_files_properties(judge.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)

add_link_options(-fsanitize=fuzzer)

add_executable(fuzz-ops ops.c input.c draw_rows.c draw_kv.c draw_attention.c draw_weights.c
                        draw_pack.c weights.c spoil.c spoil_packed.c judge.c)
target_link_libraries(fuzz-ops PRIVATE moeops_test_support)
