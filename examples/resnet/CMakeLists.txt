cmake_minimum_required(VERSION 3.22)
project(resnet C)

find_package(dptrain REQUIRED)
add_library(resnet MODULE resnet.c)
target_link_libraries(resnet PRIVATE dptrain::dptrain)
