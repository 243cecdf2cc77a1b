include("${CMAKE_CURRENT_LIST_DIR}/moeops-targets.cmake")
