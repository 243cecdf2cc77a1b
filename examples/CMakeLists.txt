add_executable(moeops-minimal minimal.c)
target_link_libraries(moeops-minimal PRIVATE moeops::moeops)

add_library(example-common STATIC common/demo.c)
target_include_directories(example-common PUBLIC .)
target_compile_definitions(example-common PUBLIC _POSIX_C_SOURCE=200809L)
target_link_libraries(example-common PUBLIC moeops::moeops m)

set(cases minimal readme unknown_backend)

foreach(example layer routing splice paged_cache)
  string(REPLACE "_" "-" program moeops-${example})
  add_executable(${program} ${example}.c)
  target_link_libraries(${program} PRIVATE example-common)
  list(APPEND cases ${example})
endforeach()

find_path(JANSSON_INCLUDE_DIR jansson.h)
find_library(JANSSON_LIBRARY jansson)
if(JANSSON_INCLUDE_DIR AND JANSSON_LIBRARY)
  add_library(example-reader STATIC checkpoint/safetensors.c checkpoint/model.c)
  target_include_directories(example-reader SYSTEM PUBLIC ${JANSSON_INCLUDE_DIR})
  target_link_libraries(example-reader PUBLIC example-common ${JANSSON_LIBRARY})

  add_executable(moeops-checkpoint checkpoint/main.c)
  target_link_libraries(moeops-checkpoint PRIVATE example-reader)

  list(APPEND cases granite mixtral qwen_shards stacked_equals_apart truncated not_a_checkpoint
       missing_tensor bad_offsets bad_dtype bad_shape infinite_weight zero_weights bad_options)
else()
  message(STATUS "Leaving out moeops-checkpoint, which needs jansson (Debian: libjansson-dev)")
endif()

if(BUILD_TESTING)
  add_executable(write-checkpoint tests/write_checkpoint.c)
  target_link_libraries(write-checkpoint PRIVATE example-common)
  foreach(case IN LISTS cases)
    add_test(NAME example.${case} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/tests/check.sh ${case}
                                          $<TARGET_FILE_DIR:moeops-minimal>)
  endforeach()
endif()
