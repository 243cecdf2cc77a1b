# Read by llama-cpp-python's build. The package never loads llama.cpp's common library, which is
# half of what it would compile.
set(LLAMA_BUILD_COMMON OFF)
