cmake_minimum_required(VERSION 3.22)
project(residual-mlp C)

find_package(dptrain REQUIRED)
add_library(residual-mlp MODULE residual-mlp.c)
target_link_libraries(residual-mlp PRIVATE dptrain::dptrain)
