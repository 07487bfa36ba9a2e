# What `cmake --install` copies, and how CPack makes a .deb of it.
include(GNUInstallDirs)

set(data_folder ${CMAKE_INSTALL_DATADIR}/spillway)
install(TARGETS spillway)
# systemd reads lib, never lib64 or a multiarch folder.
install(FILES deploy/systemd/spillway.service DESTINATION lib/systemd/system)
install(FILES deploy/systemd/spillway.env DESTINATION ${data_folder})
install(DIRECTORY deploy/grafana deploy/haproxy deploy/prometheus DESTINATION ${data_folder})
install(DIRECTORY proto/spillway DESTINATION ${data_folder}/proto)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md SECURITY.md LICENSE TYPE DOC)
# Debian's tools look for a package's licence under this name.
install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY docs ${SPILLWAY_NOTICES} TYPE DOC)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT Spillway)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "inference server for quantized language models")
set(CPACK_PACKAGE_DESCRIPTION
  "Serves GGUF, GPTQ, AWQ and other checkpoints over an OpenAI-style HTTP API and gRPC.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, init-system-helpers")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${PROJECT_SOURCE_DIR}/deploy/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
