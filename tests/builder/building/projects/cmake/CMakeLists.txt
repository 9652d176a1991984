cmake_minimum_required(VERSION 3.18)
project(probe C)
find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
python_add_library(probe MODULE probe.c WITH_SOABI)
# A package-wide architecture below the tier.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(probe PRIVATE -march=x86-64)
endif()
install(TARGETS probe DESTINATION .)
