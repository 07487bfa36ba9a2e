# Generates spillway_proto: the messages and stubs of our API and of gRPC's health service.
# pkg-config works alike on all supported systems, whose CMake packages for these differ.
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET GLOBAL grpc++ protobuf)
find_program(PROTOC protoc REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

add_library(spillway_proto STATIC)
target_include_directories(spillway_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(spillway_proto PUBLIC PkgConfig::GRPC)
target_compile_options(spillway_proto PRIVATE -O1 -w)

function(spillway_generate_proto name)
  set(root ${CMAKE_CURRENT_SOURCE_DIR})
  set(out ${CMAKE_CURRENT_BINARY_DIR})
  set(stem ${out}/${name})
  add_custom_command(
    OUTPUT ${stem}.pb.h ${stem}.pb.cc ${stem}.grpc.pb.h ${stem}.grpc.pb.cc
    COMMAND ${PROTOC} -I ${root} --cpp_out=${out} --grpc_out=${out}
            --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${root}/${name}.proto
    DEPENDS ${root}/${name}.proto
    VERBATIM)
  target_sources(spillway_proto PRIVATE ${stem}.pb.cc ${stem}.grpc.pb.cc)
  # Every file of messages uses the same file-local names.
  set_source_files_properties(${stem}.pb.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

spillway_generate_proto(spillway/v1/inference)
spillway_generate_proto(grpc/health/v1/health)
