find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# On the stable ABI, one wheel serves Python 3.11 and every later version.
Python_add_library(moeops-python MODULE
  native/context.c native/fields.c native/module.c native/ops.c native/weights.c)
target_compile_definitions(moeops-python PRIVATE Py_LIMITED_API=0x030B0000)
set_target_properties(moeops-python PROPERTIES
  OUTPUT_NAME _native SUFFIX .abi3.so C_VISIBILITY_PRESET hidden)
target_link_libraries(moeops-python PRIVATE moeops)
# The process may hold another libmoeops, whose functions must not stand in for these.
target_link_options(moeops-python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)

if(SKBUILD)
  install(TARGETS moeops-python DESTINATION moeops)
endif()
