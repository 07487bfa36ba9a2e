# Generates spillway_proto: the messages of each gRPC service. server/grpc needs no stubs.
# pkg-config works alike on all supported systems, whose CMake packages for these differ.
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET GLOBAL grpc++ protobuf)
find_program(PROTOC protoc REQUIRED)

add_library(spillway_proto STATIC)
target_include_directories(spillway_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(spillway_proto PUBLIC PkgConfig::GRPC)
target_compile_options(spillway_proto PRIVATE -O1 -w)
# Every file of messages uses the same file-local names.
set_target_properties(spillway_proto PROPERTIES UNITY_BUILD OFF)

function(spillway_generate_proto name)
  set(root ${CMAKE_CURRENT_SOURCE_DIR})
  set(out ${CMAKE_CURRENT_BINARY_DIR})
  add_custom_command(
    OUTPUT ${out}/${name}.pb.h ${out}/${name}.pb.cc
    COMMAND ${PROTOC} -I ${root} --cpp_out=${out} ${root}/${name}.proto
    DEPENDS ${root}/${name}.proto
    VERBATIM)
  target_sources(spillway_proto PRIVATE ${out}/${name}.pb.cc)
endfunction()

spillway_generate_proto(spillway/v1/inference)
spillway_generate_proto(kserve/v2/inference)
spillway_generate_proto(grpc/health/v1/health)
